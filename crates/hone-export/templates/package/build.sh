#!/bin/sh
# Builds the library beside this script. Each kernel gets the flags that it was judged with.
# CC, CXX and CUDA_HOME choose the compilers, and CPATH finds libraries such as CUTLASS.
set -e
cd "$(dirname "$0")"
run_cc() { ${CC:-cc} "$@"; }
run_cxx() { ${CXX:-c++} "$@"; }
run_nvcc() {
    toolkit="${CUDA_HOME:-/usr/local/cuda}"
    if [ -x "$toolkit/bin/nvcc" ]; then "$toolkit/bin/nvcc" "-L$toolkit/lib" "$@"; else nvcc "$@"; fi
}

