# Times a pull request's kernels against its base branch's in one run, where they take turns on the same
# operands, and fails if they are slower or wrong.
name: gate

on:
  pull_request:
    paths:
      - providers/gemmbench_providers/common/**
      - providers/gemmbench_providers/tilelang/**
      - providers/gemmbench_providers/triton/**
      - .github/gate_providers.py
      - .github/workflows/gate.yml

permissions:
  contents: read

concurrency:
  group: gate-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compare:
    # A fork's code is not run on the project's own machine.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, gpu]
    timeout-minutes: 60
    strategy:
      fail-fast: false
      max-parallel: 1 # two jobs would share the GPU
      matrix:
        kernel:
          - providers/gate_providers.py:TritonProvider
          - providers/gate_providers.py:TileLangProvider
    env:
      KERNEL: ${{ matrix.kernel }}
      SUITE: suites/decode.yaml
      MIN_SPEEDUP: "0.975"
    steps:
      # This is the pull request merged into its base, so its first parent differs by that change alone.
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2
          persist-credentials: false

      - name: Unpack the base branch
        run: |
          mkdir base
          git archive --output=base.tar HEAD^1
          tar --extract --file=base.tar --directory=base

      - name: Install gemmbench, and name the kernels in both trees
        run: |
          make install STACK=gpu VENV="$RUNNER_TOOL_CACHE/gemmbench"
          echo "$RUNNER_TOOL_CACHE/gemmbench/bin" >> "$GITHUB_PATH"
          cp .github/gate_providers.py providers/
          cp .github/gate_providers.py base/providers/

      - name: Compare
        shell: bash # with pipefail
        run: |
          gemmbench compare "$SUITE" --providers "base/$KERNEL,$KERNEL" --device cuda --untuned --no-plots \
            --min-speedup "$MIN_SPEEDUP" --format markdown --out results/gate | tee -a "$GITHUB_STEP_SUMMARY"

      - name: Keep the run
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: gate-${{ strategy.job-index }}
          path: results/gate
