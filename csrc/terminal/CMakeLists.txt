# This library parses flags and prints messages and JSON for every command. It is not installed.
add_library(tote_terminal STATIC console.c flags.c json.c)
target_include_directories(tote_terminal PUBLIC . PRIVATE ..)
target_compile_definitions(tote_terminal PRIVATE _GNU_SOURCE)
target_link_libraries(tote_terminal PUBLIC tote)
tote_warnings(tote_terminal)
if(CMAKE_C_FLAGS MATCHES --coverage) # gcov writes its counts in an exit handler
  target_compile_definitions(tote_terminal PUBLIC _Exit=exit)
endif()
