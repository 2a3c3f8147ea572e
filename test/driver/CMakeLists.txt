# These targets are what test_choice.py runs.
add_library(tote_fake_driver MODULE fake_driver.c)
set_target_properties(tote_fake_driver PROPERTIES PREFIX "" OUTPUT_NAME libcuda.so.1 SUFFIX ""
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
tote_warnings(tote_fake_driver)

add_executable(tote_choose choose.c)
target_link_libraries(tote_choose PRIVATE tote)
add_dependencies(tote_choose tote_fake_driver)
tote_warnings(tote_choose)

tote_add_cpu_test(choice "${TOTE_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/test_choice.py"
                  "${PROJECT_BINARY_DIR}" - Broken)
tote_add_cpu_test(architectures "${CMAKE_COMMAND}" "-DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/tools"
                  -P "${CMAKE_CURRENT_SOURCE_DIR}/test_architectures.cmake")
