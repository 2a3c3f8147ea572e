# The FP64 reference, for the tests and for the benchmark's spot checks. It takes only types from
# the public headers, and does not link the library.
add_library(tote_reference STATIC batch.c codecs.c numbers.c update.c)
target_include_directories(tote_reference PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tote_reference PUBLIC m)
tote_warnings(tote_reference)
