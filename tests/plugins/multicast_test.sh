#!/usr/bin/env bash
# The multicast kernels hold the multimem instructions, and assemble. It needs no GPU.
# Arguments: nvcc, and the source tree.
set -euo pipefail
nvcc=$1
cd "$2"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$nvcc" -std=c++17 -arch=compute_90 -ptx -o "$work/sum.ptx" -Icore/include -Isdk/include \
    -Iplugins/cuda plugins/cuda/collective/sum.cu
for form in 'ld_reduce.*\.f16x2' 'ld_reduce.*\.bf16x2' 'ld_reduce.*v4\.f32' 'st\.' 'red\.release'; do
    grep -q "multimem\.$form" "$work/sum.ptx" || { echo "no multimem.$form"; exit 1; }
done
"$nvcc" -arch=sm_90 -cubin -o "$work/sum.cubin" "$work/sum.ptx"
