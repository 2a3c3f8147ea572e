add_executable(tote_cli main.c info.c inspect.c nvml.c pick.c probe.c quantize.c report.c
  selection.c self_test.c survey.c trial.c)
set_target_properties(tote_cli PROPERTIES OUTPUT_NAME tote)
target_compile_definitions(tote_cli PRIVATE _GNU_SOURCE)
target_include_directories(tote_cli PRIVATE ..)
target_link_libraries(tote_cli PRIVATE tote_terminal m ${CMAKE_DL_LIBS})
tote_warnings(tote_cli)
install(TARGETS tote_cli)
