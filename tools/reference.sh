#!/usr/bin/env bash
# Measure the runs that the docs quote, on this machine's GPU. `make reference` also rewrites the docs' tables.
#
#   tools/reference.sh [PART ...]
#
# With no part, it measures each suite of results/reference. The parts cold, drawn, inductor, method, paths, repeat
# and search go to results/checks, and need measuring only when their subject changes. ARGS holds extra flags.
set -euo pipefail
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- decode quant qwen3-8b-dtypes serving prefill moe-layer
export GEMMBENCH_TUNING=/dev/null  # the reference is what a user gets without tuning
everyone=torch,cublaslt,deepgemm,flashinfer,humming,vllm,tilelang,triton
card=$(nvidia-smi --id=0 --query-gpu=name --format=csv,noheader | awk '{ print tolower($2) }')
checks=results/checks/$card
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

status=0
measure() { # SUITE FOLDER [FLAG ...]; a failure does not cost the later parts
    # shellcheck disable=SC2086
    gemmbench run "suites/$1.yaml" --device cuda --overwrite --out "${@:2}" ${ARGS:-} || status=$?
}

for part in "$@"; do
    case $part in
    decode)
        measure decode results/reference/decode --providers $everyone
        rm -f results/reference/decode/plots/decode-{fp16,fp8_block,dtypes}.png  # the README shows only bf16
        ;;
    quant | qwen3-8b-dtypes | serving | prefill | moe-layer)
        measure "$part" "results/reference/$part" --providers $everyone --no-plots
        ;;
    cold) # the README's command, from empty compile caches
        TRITON_CACHE_DIR=$scratch/triton TILELANG_CACHE_DIR=$scratch/tilelang \
            DG_JIT_CACHE_DIR=$scratch/deepgemm HUMMING_CACHE_DIR=$scratch/humming measure decode "$checks/cold"
        rm -rf "$checks/cold/plots"
        ;;
    drawn | paths)
        measure "$part" "$checks/$part" --providers $everyone --no-plots
        ;;
    search) # every config of the draw's first 16 problems, which follow three lines of header
        head -n 19 suites/drawn.yaml >"$scratch/drawn.yaml"
        rm -f "$checks/search.jsonl"
        # shellcheck disable=SC2086
        gemmbench tune "$scratch/drawn.yaml" --device cuda --providers tilelang,triton --fit --fit-share 100 \
            --tuning "$checks/search.jsonl" ${ARGS:-} || status=$?
        ;;
    inductor) # it tunes afresh in the measuring process, so compiling ahead would only add time
        measure method "$checks/inductor" --providers torch,cublaslt,deepgemm,inductor --jobs 1 --no-plots
        ;;
    repeat)
        measure decode "$checks/repeat/forward" --no-plots
        measure decode "$checks/repeat/reversed" --no-plots \
            --providers vllm,triton,tilelang,humming,deepgemm,cublaslt,torch
        ;;
    method)
        for setting in regime=burst regime=sustained timer=eager timer=kernel cache=flush cache=hot; do
            providers=torch
            [[ $setting != regime=* ]] || providers=torch,torch
            measure method "$checks/method/${setting#*=}" "--$setting" --providers $providers --jobs 1 --no-plots
        done
        ;;
    *)
        echo "$0: there is no part called $part" >&2
        exit 2
        ;;
    esac
done
exit $status
