# shellcheck shell=bash disable=SC2154 # test/run sets $folder and $scratch
# The real plug-ins, on a machine with no GPU: compiled, linked, read and loaded.

find_nvcc() {
  PATH=${CUDA_HOME:+$CUDA_HOME/bin:}$PATH:/usr/local/cuda/bin command -v nvcc
}

# lacks NAME REASON: a skip, but not in CI, which is where these steps must run.
lacks() {
  [[ ${CI-} != true ]] || tote_fail "$2"
  skip "$@"
}

inspect_build() {
  find "$folder/csrc/gpu" -name "*.$1.o" -print0 |
    xargs -0 python3 test/gpu/inspect_kernels.py "$1"
}

# refuses_slow_kernel PLATFORM FAULTS COMPILER...
refuses_slow_kernel() {
  local report
  "${@:3}" -std=c++17 -Icsrc -c test/gpu/slow.cu -o "$scratch/slow.o"
  report=$(python3 test/gpu/inspect_kernels.py "$1" "$scratch/slow.o") && return 1
  grep -zq "$2" <<<"$report"
}

exports_only_its_table() {
  [[ $(nm --dynamic --defined-only "$folder/lib/libtote_$1.so" | awk '{ print $3 }') == tote_plugin ]]
}

# check_plugin PLATFORM BUILD [CMAKE-ARG...]. libtote is the release build's, to save compiling it.
check_plugin() {
  local core
  build release tote_choose -DTOTE_BUILD_TESTS=ON -DTOTE_CUDA=OFF -DTOTE_HIP=OFF
  core=$folder
  build "$2" "tote_$1" -DTOTE_BUILD_TESTS=ON "${@:3}"
  check "what only --gpu runs compiles" cmake --build "$folder" --target "tote_runtime_$1"
  check "no kernel spills or is slow by construction" inspect_build "$1"
  check "the plug-in exports only its table" exports_only_its_table "$1"
  check "without a working driver the CPU is chosen, with the reason" \
    python3 -B test/driver/test_choice.py "$core" "$folder/lib" "${1^}"
}

step cuda all "the CUDA plug-in for sm_90, over a stand-in driver"
needs_cuda() { needs_install && needs_lint; }
run_cuda() {
  local nvcc tools
  nvcc=$(find_nvcc) || {
    lacks "the CUDA plug-in" "nvcc was not found"
    return
  }
  tools=$(tote_venv cuda-tools nvidia-cuda-cuobjdump==13.4.92 nvidia-cuda-nvdisasm==13.4.92)
  PATH=$(dirname -- "$(find "$tools" -name cuobjdump -type f)"):$PATH
  check_plugin cuda cuda -DTOTE_CUDA=ON -DTOTE_HIP=OFF -DCMAKE_CUDA_ARCHITECTURES=90-real
  check "a slow kernel is refused" \
    refuses_slow_kernel cuda "spills.*128-bit.*atomic" "$nvcc" -arch=sm_90
}

step cuda12 all "the same for sm_70, with CUDA 12.1 from conda-forge"
needs_cuda12() { needs_install; }
run_cuda12() {
  local toolkit
  toolkit=$(tote_cache_folder)/cuda-12.1
  if [[ ! -x $toolkit/bin/nvdisasm ]]; then
    tote_has micromamba || {
      skip "CUDA 12" "micromamba is not there to install it"
      return
    }
    tote_quietly micromamba create -y -p "$toolkit" -c conda-forge cuda-version=12.1 \
      cuda-nvcc-impl cuda-cudart-static cuda-cccl cuda-cuobjdump cuda-nvdisasm
  fi
  PATH=$PATH:$toolkit/bin
  ulimit -t 600 # this compiler has been seen to loop for ever
  check_plugin cuda cuda12 -DTOTE_CUDA=ON -DTOTE_HIP=OFF -DCMAKE_CUDA_ARCHITECTURES=70-real \
    "-DCMAKE_CUDA_COMPILER=$toolkit/bin/nvcc"
}

step hip all "the HIP plug-in for gfx90a"
has_hipcc() { PATH=$PATH:${ROCM_PATH:-/opt/rocm}/bin tote_has hipcc; }
needs_hip() {
  needs_install
  tote_want hipcc has_hipcc
}
run_hip() {
  PATH=$PATH:${ROCM_PATH:-/opt/rocm}/bin
  check_plugin hip hip -DTOTE_CUDA=OFF -DTOTE_HIP=ON -DPYTORCH_ROCM_ARCH=gfx90a
  HIP_PLATFORM=amd check "a slow kernel is refused" \
    refuses_slow_kernel hip spills hipcc -DTOTE_PLATFORM_HIP --offload-arch=gfx90a
}
