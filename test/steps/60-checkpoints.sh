# shellcheck shell=bash disable=SC2154 # test/run sets $folder and $scratch
# The checkpoint tests that need more than a C compiler.

step exchange all "checkpoints exchanged with the safetensors package"
needs_exchange() {
  needs_release
  tote_want python3-venv tote_python_with ensurepip
}
run_exchange() {
  local venv
  build release tote_cli -DTOTE_BUILD_TESTS=ON -DTOTE_CUDA=OFF -DTOTE_HIP=OFF
  venv=$(tote_venv safetensors safetensors==0.8.0 numpy xxhash)
  check "safetensors 0.8.0" "$venv/bin/python" -B test/checkpoint/test_safetensors.py \
    "$folder/bin/tote" --verbose
}

step fuzz all "the readers of checkpoints and deltas under libFuzzer, for \$TOTE_FUZZ_SECONDS or 20"
needs_fuzz() {
  tote_want clang tote_has clang
  tote_want libomp-dev tote_compiles clang c omp.h -fopenmp
  tote_want libclang-rt-dev tote_compiles clang c stdio.h -fsanitize=address,fuzzer-no-link
}
run_fuzz() {
  local header='{"a":{"dtype":"F16","shape":[2,2],"data_offsets":[0,8],"x":[-1.5e3,"\ud83d\ude00"]}}'
  CC=clang CXX=clang++ build fuzz tote_fuzz_checkpoint -DTOTE_BUILD_TESTS=ON -DTOTE_CUDA=OFF \
    -DTOTE_HIP=OFF -DTOTE_SANITIZE=address,undefined,fuzzer-no-link
  cp test/checkpoint/*.safetensors "$scratch"
  printf '\x80\0\0\0\0\0\0\0%-128s12345678' "$header" >"$scratch/plain"
  printf '{"metadata":{},"weight_map":{"t2":"one","t10":"two","bias":"one"}}' >"$scratch/index"
  # An input that fails is kept in the build folder; give it to the program to run it again.
  check libFuzzer "$folder/bin/tote_fuzz_checkpoint" "$scratch" -max_len=8192 -timeout=60 \
    "-max_total_time=${TOTE_FUZZ_SECONDS:-20}" "-artifact_prefix=$folder/" -verbosity=0 \
    -print_final_stats=1 -print_funcs=0
}
