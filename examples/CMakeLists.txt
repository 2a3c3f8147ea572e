add_executable(movielens movielens/csv.c movielens/dataset.c movielens/files.c movielens/main.c
  movielens/model.c)
target_compile_definitions(movielens PRIVATE _POSIX_C_SOURCE=200809L)
target_link_libraries(movielens PRIVATE Tote::tote m)
tote_warnings(movielens)

if(TOTE_BUILD_TESTS)
  foreach(suite Training Reading)
    string(TOLOWER "movielens_${suite}" name)
    add_test(NAME ${name} COMMAND "${TOTE_PYTHON}"
             "${CMAKE_CURRENT_SOURCE_DIR}/movielens/test_movielens.py" $<TARGET_FILE:movielens> ${suite})
    set_tests_properties(${name} PROPERTIES LABELS cpu ENVIRONMENT OMP_WAIT_POLICY=passive)
  endforeach()
endif()
