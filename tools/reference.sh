#!/usr/bin/env bash
# Measure everything that the docs quote. Then run tools/update_docs.py.
#
#   tools/reference.sh results/reference/h200 [decode|inductor|repeat|method|unseen|tune-one|SUITE ...]
#
# ARGS holds extra flags for the decode and SUITE runs.
set -euo pipefail
out=$1
export GEMMBENCH_TUNING=/dev/null  # the reference is what a user gets without tuning
shift
[ $# -gt 0 ] || set -- decode qwen3-8b-dtypes inductor repeat method unseen tune-one \
    serving drawn prefill deepseek dtypes sparse moe quant moe-layer
everyone=torch,cublaslt,deepgemm,flashinfer,humming,vllm,tilelang,triton
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

empty_caches() {
    caches=$(mktemp -d -p "$scratch")
    export TRITON_CACHE_DIR=$caches/triton TILELANG_CACHE_DIR=$caches/tilelang \
        DG_JIT_CACHE_DIR=$caches/deepgemm TRTLLM_DG_CACHE_DIR=$caches/flashinfer
}

for part in "$@"; do
    case $part in
    decode)
        (
            empty_caches
            # shellcheck disable=SC2086
            time gemmbench run suites/decode.yaml --providers $everyone --out "$out/decode" --overwrite ${ARGS:-}
        )
        ;;
    inductor)
        # It tunes afresh in the measuring process, so compiling ahead would only add time.
        gemmbench run suites/method.yaml --providers torch,cublaslt,deepgemm,inductor --jobs 1 \
            --out "$out/inductor" --overwrite --no-plots
        ;;
    repeat)
        gemmbench run suites/decode.yaml --out "$out/repeat/forward" --overwrite --no-plots
        gemmbench run suites/decode.yaml --providers vllm,triton,tilelang,humming,deepgemm,cublaslt,torch \
            --out "$out/repeat/reversed" --overwrite --no-plots
        ;;
    unseen)
        gemmbench tune suites/unseen.yaml --providers triton,tilelang --tuning "$scratch/tuning.jsonl" \
            --out "$out/unseen-tuned" --overwrite --no-plots
        gemmbench run suites/unseen.yaml --untuned --out "$out/unseen" --overwrite --no-plots
        ;;
    tune-one)
        (
            empty_caches
            time gemmbench tune suites/unseen.yaml --filter n=2560 --providers triton \
                --tuning "$scratch/one.jsonl" --out "$out/tune-one" --overwrite --no-plots
        )
        ;;
    method)
        for setting in regime=burst regime=sustained timer=eager timer=kernel cache=flush cache=hot; do
            providers=torch
            [[ $setting != regime=* ]] || providers=torch,torch
            gemmbench run suites/method.yaml "--$setting" --providers $providers --jobs 1 \
                --out "$out/method/${setting#*=}" --overwrite --no-plots
        done
        ;;
    qwen3-8b-dtypes)
        gemmbench run "suites/$part.yaml" --providers $everyone --out "$out/$part" --overwrite --no-plots
        python tools/profiler_check.py "$out/$part"
        ;;
    *)
        # shellcheck disable=SC2086
        gemmbench run "suites/$part.yaml" --providers $everyone --out "$out/$part" --overwrite ${ARGS:-}
        ;;
    esac
done
