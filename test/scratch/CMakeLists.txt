# Checks the bounds on a step's scratch memory. Its millions of lookups would be slow under ASan.
if(NOT TOTE_SANITIZE)
  add_executable(tote_scratch_bounds bounds.c)
  target_link_libraries(tote_scratch_bounds PRIVATE tote)
  tote_warnings(tote_scratch_bounds)
  tote_add_cpu_test(scratch_bounds tote_scratch_bounds)
endif()
