# Builds the MovieLens example, if libcsv is installed.
find_path(LIBCSV_INCLUDE csv.h)
find_library(LIBCSV_LIBRARY csv)
if(NOT LIBCSV_INCLUDE OR NOT LIBCSV_LIBRARY)
  message(STATUS "Tote: libcsv not found, so the MovieLens example is left out")
  return()
endif()

add_executable(movielens movielens/columns.c movielens/dataset.c movielens/files.c movielens/main.c
  movielens/model.c)
target_compile_definitions(movielens PRIVATE _POSIX_C_SOURCE=200809L)
target_include_directories(movielens SYSTEM PRIVATE "${LIBCSV_INCLUDE}")
target_link_libraries(movielens PRIVATE Tote::tote "${LIBCSV_LIBRARY}" m)
tote_warnings(movielens)

if(TOTE_BUILD_TESTS)
  foreach(suite Training Reading)
    string(TOLOWER "movielens_${suite}" name)
    add_test(NAME ${name} COMMAND "${TOTE_PYTHON}"
             "${CMAKE_CURRENT_SOURCE_DIR}/movielens/test_movielens.py" $<TARGET_FILE:movielens> ${suite})
    set_tests_properties(${name} PROPERTIES LABELS cpu ENVIRONMENT OMP_WAIT_POLICY=passive)
  endforeach()
endif()
