# shellcheck shell=bash disable=SC2154 # test/run sets $folder and $scratch
# The longer runs of test/robust. The steps release, sanitize and simt have its short ones.

step races all "serving and training on a caller's threads, under ThreadSanitizer"
run_races() {
  local topic isa=portable run=(env TSAN_OPTIONS=halt_on_error=1 TOTE_TEST_BACKEND=cpu)
  if grep -qw avx2 /proc/cpuinfo; then isa=avx2; fi
  # ThreadSanitizer before GCC 14 cannot start where addresses are as random as in Linux 6.6.
  if setarch -R true 2>/dev/null; then run+=(setarch -R); fi
  build races tote_threaded -DTOTE_BUILD_TESTS=ON -DTOTE_CUDA=OFF -DTOTE_HIP=OFF \
    -DTOTE_SANITIZE=thread
  check "serving beside training" "${run[@]}" "$folder/bin/tote_robust_tests" serving/
  check "threads that share tables" "${run[@]}" "$folder/bin/tote_robust_tests" sharing/
  for topic in a_lookup_beside histories_are; do
    check "keyed tables: $topic" "${run[@]}" "$folder/bin/tote_conformance" "keyed/$topic" "/$isa"
  done
  for topic in threads hot_rows rows placement convert codecs segments features layout jagged \
    delta changes growth keyed_files one_table bind padding counters trained_int8 \
    range_search filters routing softmax repair spare_tail zch pruning; do
    check "$topic" "${run[@]}" "$folder/bin/tote_conformance" "--topic=$topic" "/$isa"
  done
  # Verifying without a context uses OpenMP, whose barriers ThreadSanitizer cannot see.
  check checkpoint env OMP_NUM_THREADS=1 "${run[@]}" "$folder/bin/tote_conformance" \
    --topic=checkpoint "/$isa"
}

step soak soak "the fuzzer of the C API, for \$TOTE_FUZZ_SECONDS or 5 on each call and target"
needs_soak() { needs_simt; }
run_soak() {
  local backend
  build sanitize tote_simt -DTOTE_BUILD_TESTS=ON -DTOTE_CUDA=OFF -DTOTE_HIP=OFF \
    -DTOTE_SANITIZE=address,undefined
  export TOTE_FUZZ_SECONDS=${TOTE_FUZZ_SECONDS:-5} TOTE_PLUGIN_DIR=$folder/simt
  for backend in cpu cuda hip; do
    check "$backend" env TOTE_TEST_BACKEND=$backend "$folder/bin/tote_fuzz_api" fuzz/
  done
}

step coverage coverage "the lines of csrc that the CPU suites and the emulator never run"
needs_coverage() { needs_simt; }
run_coverage() {
  # Any sanitizer gives the small form of the kernels, and this one costs nothing.
  local target settings=(-DTOTE_BUILD_TESTS=ON -DTOTE_CUDA=OFF -DTOTE_HIP=OFF
    -DTOTE_SANITIZE=unreachable "-DCMAKE_"{C,CXX}"_FLAGS=--coverage -fprofile-update=single")
  for target in all tote_simt; do build coverage $target "${settings[@]}"; done
  find "$folder" -name '*.gcda' -delete
  run_ctest -L 'cpu|simt'
  python3 -B test/robust/coverage.py "$folder"
}
