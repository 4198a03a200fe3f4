#!/usr/bin/env bash
# Keep the nightly runs, with what was accepted in them, on a branch of their own, checked out in FOLDER.
#
#   tools/history.sh fetch|push FOLDER
set -euo pipefail
branch=benchmark-history
folder=$2
export GIT_AUTHOR_NAME=gemmbench GIT_AUTHOR_EMAIL=nightly@gemmbench.invalid
export GIT_COMMITTER_NAME=$GIT_AUTHOR_NAME GIT_COMMITTER_EMAIL=$GIT_AUTHOR_EMAIL

case $1 in
fetch)
    # A failure to reach the remote stops here: it must not look like an empty history.
    found=$(git ls-remote --heads origin "$branch")
    if [ -n "$found" ]; then
        git fetch --quiet origin "$branch"
        start=FETCH_HEAD
    else
        start=$(git commit-tree -m "Start the benchmark history" "$(git mktree </dev/null)")
    fi
    git worktree prune
    git worktree add --quiet --detach "$folder" "$start"
    ;;
push)
    [ -e "$folder/.git" ] || { echo "$folder was not made by '$0 fetch'" >&2; exit 1; }
    git -C "$folder" add --all -- . ':!*worker.log'
    git -C "$folder" diff --cached --quiet || git -C "$folder" commit --quiet -m "Add the runs and acceptances of $(date -u +%F)"
    # From the main checkout, whose settings hold the credentials.
    git push --quiet origin "$(git -C "$folder" rev-parse HEAD):refs/heads/$branch"
    ;;
*)
    echo "usage: $0 fetch|push FOLDER" >&2
    exit 2
    ;;
esac
