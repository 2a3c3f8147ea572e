# shellcheck shell=bash disable=SC2154 # test/run sets $folder and $scratch
# The GPU kernels, run on the CPU.

step simt all "the GPU kernels on the emulator, at both warp widths, under ASan and UBSan"
needs_simt() {
  want_test_libraries
  tote_want g++ tote_compiles "${CXX:-c++}" c++ cstdio
}
run_simt() {
  if [[ $(uname -m) != x86_64 ]]; then
    skip "the emulator" "it switches threads in x86-64 assembly"
    return
  fi
  build sanitize tote_simt -DTOTE_BUILD_TESTS=ON -DTOTE_CUDA=OFF -DTOTE_HIP=OFF \
    -DTOTE_SANITIZE=address,undefined
  UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 run_ctest -L simt
}

step counts all "the GPU kernels' memory traffic and balance, counted on the emulator"
needs_counts() { needs_simt; }
run_counts() {
  build release tote_harness -DTOTE_BUILD_TESTS=ON -DTOTE_CUDA=OFF -DTOTE_HIP=OFF
  if ! grep -q traffic.cpp "$folder/compile_commands.json"; then
    skip "the counts" "they need x86-64 and g++"
    return
  fi
  build release tote_counts -DTOTE_BUILD_TESTS=ON -DTOTE_CUDA=OFF -DTOTE_HIP=OFF
  TOTE_TEST_BACKEND=cuda TOTE_PLUGIN_DIR=$folder/counts check "each count is within its bound" \
    env -u CUDA_VISIBLE_DEVICES "$folder/bin/tote_counts"
}
