# Tests the benchmark program. The step `bench` runs test_comparison.py, which needs the peers.
add_executable(tote_bench_wrong_results wrong_results.c)
target_link_libraries(tote_bench_wrong_results PRIVATE tote_bench)
foreach(call embedding_forward embedding_backward embedding_weight_gradient
             embedding_write_dense_gradient remap_ids repair_batch tables_write)
  target_link_options(tote_bench_wrong_results PRIVATE LINKER:--wrap=tote_${call})
endforeach()
tote_warnings(tote_bench_wrong_results)

# bench/compare compiles this for itself. It is here for the warnings and the linter.
find_package(OpenMP REQUIRED COMPONENTS C)
add_library(tote_bench_bare OBJECT "${PROJECT_SOURCE_DIR}/bench/comparison/limits/bare.c")
target_link_libraries(tote_bench_bare PRIVATE OpenMP::OpenMP_C)
tote_warnings(tote_bench_bare)

set(suites Running Refusing Checking Measuring)
if(LIBZIP_INCLUDE AND LIBZIP_LIBRARY)
  list(APPEND suites Replaying)
endif()
foreach(suite ${suites})
  string(TOLOWER "benchmark_${suite}" name)
  tote_add_cpu_test(${name} "${TOTE_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/test_benchmark.py"
                    $<TARGET_FILE:split_table_batched_embeddings> ${suite})
endforeach()
