name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions: {}

# One at a time: two runs would share the GPU, and race for the history.
concurrency:
  group: nightly
  cancel-in-progress: false

jobs:
  measure:
    runs-on: [self-hosted, gpu]
    timeout-minutes: 120
    permissions:
      contents: write
    outputs:
      site: ${{ steps.site.outcome }}
    steps:
      - uses: actions/checkout@v6

      - name: Fetch the history
        run: tools/history.sh fetch results/nightly/runs

      - name: Run, judge and rebuild the site
        # The environment lives outside the checkout, which is cleaned every night.
        run: make nightly STACK=gpu VENV="$RUNNER_TOOL_CACHE/gemmbench"

      # The rest happens on a night with an open problem too; the failed step above still fails the job.
      - name: Keep the history
        if: ${{ !cancelled() }}
        run: tools/history.sh push results/nightly/runs

      - name: Write the job summary
        if: ${{ !cancelled() && hashFiles('results/nightly/summary.md') != '' }}
        run: cat results/nightly/summary.md >> "$GITHUB_STEP_SUMMARY"

      - name: Upload the site
        id: site
        if: ${{ !cancelled() && hashFiles('results/nightly/site/index.html') != '' }}
        uses: actions/upload-pages-artifact@v5
        with:
          path: results/nightly/site

  publish:
    needs: measure
    if: ${{ !cancelled() && needs.measure.outputs.site == 'success' }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
