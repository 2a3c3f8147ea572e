# shellcheck shell=bash disable=SC2154 # test/run sets $folder and $scratch
# `test/run --gpu`: the only steps that need a card. They download nothing.

# Builds for the card, and sets $backend. It looks for a driver first, to fail before compiling.
build_for_card() {
  if [[ -e /dev/nvidiactl || -e /dev/dxg ]]; then
    backend=cuda
    build gpu all -DTOTE_BUILD_TESTS=ON -DTOTE_CUDA=ON -DTOTE_HIP=OFF
  elif [[ -e /dev/kfd ]]; then
    backend=hip
    build gpu all -DTOTE_BUILD_TESTS=ON -DTOTE_CUDA=OFF -DTOTE_HIP=ON
  else
    tote_fail "this machine has no GPU: there is no /dev/nvidiactl and no /dev/kfd"
  fi
}

# under_sanitizer TOOL PROGRAM [ARG...]. Some cases make the runtime return errors on purpose.
under_sanitizer() {
  "$sanitizer" --tool "$1" --error-exitcode 1 --report-api-errors no "$folder/bin/$2" "${@:3}"
}

check_with_sanitizer() {
  local sanitizer tool
  sanitizer=$(PATH=$(dirname -- "$(readlink -f -- "$(find_nvcc)")"):$PATH command -v compute-sanitizer) || {
    skip compute-sanitizer "it is neither beside nvcc nor on PATH"
    return
  }
  check "memcheck on every case" under_sanitizer memcheck tote_conformance --small
  for tool in racecheck synccheck; do
    check "$tool on the hot rows" under_sanitizer $tool tote_conformance --small hot_rows/
  done
}

step card gpu "the conformance suite, compute-sanitizer and the benchmark's rows on a real GPU"
run_card() {
  local backend
  unset TOTE_PLUGIN_DIR # which may name the emulator
  build_for_card
  cmake --build "$folder" --target "tote_${backend}_cases" --parallel "$(nproc)"
  "$folder/bin/tote" info
  "$folder/bin/tote" self-test --backend "$backend" # with no usable card, it says why
  export TOTE_TEST_BACKEND=$backend
  check "the conformance suite" "$folder/bin/tote_conformance"
  check "streams, graphs and devices" "$folder/bin/tote_${backend}_cases"
  if [[ $backend == cuda ]]; then
    check_with_sanitizer
  else
    skip compute-sanitizer "it is NVIDIA's"
  fi
  check "the benchmark's rows" bench/gpu_rows --program "$folder/bin/split_table_batched_embeddings"
  check "the operators' benchmark" "$folder/bin/operators" --backend "$backend"
}
