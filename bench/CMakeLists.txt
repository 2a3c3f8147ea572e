find_package(OpenMP REQUIRED COMPONENTS C)
file(GLOB sources CONFIGURE_DEPENDS tbe/*.c)

add_library(tote_bench OBJECT ${sources})
target_compile_definitions(tote_bench PRIVATE _GNU_SOURCE)
target_link_libraries(tote_bench PUBLIC tote_terminal tote_reference OpenMP::OpenMP_C m)
tote_warnings(tote_bench)

add_executable(split_table_batched_embeddings)
target_link_libraries(split_table_batched_embeddings PRIVATE tote_bench)
install(TARGETS split_table_batched_embeddings)
