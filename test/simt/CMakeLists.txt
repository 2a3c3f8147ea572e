# The GPU plug-ins once more, built by the C++ compiler to run on the emulator. `tote_simt` builds
# them into simt/, which TOTE_PLUGIN_DIR can name.
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  message(STATUS "Tote: the SIMT emulator needs x86-64 and a C++ compiler, so it is left out")
  return()
endif()
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_FLAGS_RELEASE -O1)
set_directory_properties(PROPERTIES EXCLUDE_FROM_ALL ON)

# Left to itself the compiler shares each rule among the kernels, and is done in far less time.
set_source_files_properties(${TOTE_GPU_SOURCES} PROPERTIES LANGUAGE CXX
  COMPILE_DEFINITIONS always_inline=unused)

add_custom_target(tote_simt)

function(tote_add_emulator name architecture)
  add_library(simt_${name} OBJECT devices.cpp halves.cpp memory.cpp streams.cpp threads.cpp)
  target_include_directories(simt_${name} PUBLIC include "${PROJECT_SOURCE_DIR}/csrc"
                                                 "${PROJECT_SOURCE_DIR}/include")
  target_compile_definitions(simt_${name} PUBLIC ${ARGN} "TOTE_ARCHITECTURES=\"${architecture}\"")
  target_compile_options(simt_${name} PUBLIC -ffp-contract=off -fno-math-errno -fno-strict-aliasing)
  tote_warnings(simt_${name})

  add_library(tote_simt_${name} SHARED ${TOTE_GPU_SOURCES})
  set_target_properties(tote_simt_${name} PROPERTIES OUTPUT_NAME tote_${name}
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/simt")
  target_link_libraries(tote_simt_${name} PRIVATE simt_${name} tote_variants)
  target_link_options(tote_simt_${name} PRIVATE LINKER:-Bsymbolic)
  tote_warnings(tote_simt_${name})
  add_dependencies(tote_simt tote_simt_${name})
endfunction()

# The scheduler is most of a kernel's time, and holds nothing for a sanitizer to find.
set_source_files_properties(threads.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")

tote_add_emulator(cuda sm_90)
tote_add_emulator(hip gfx90a TOTE_PLATFORM_HIP)

# tote_add_simt_test(NAME BACKEND COMMAND...)
function(tote_add_simt_test name backend)
  add_test(NAME simt_${name}_${backend} COMMAND ${ARGN})
  set_tests_properties(simt_${name}_${backend} PROPERTIES LABELS simt TIMEOUT 1200
    ENVIRONMENT "TOTE_TEST_BACKEND=${backend};TOTE_PLUGIN_DIR=${PROJECT_BINARY_DIR}/simt"
    ENVIRONMENT_MODIFICATION
      "CUDA_VISIBLE_DEVICES=unset:;HIP_VISIBLE_DEVICES=unset:;ROCR_VISIBLE_DEVICES=unset:")
endfunction()

add_dependencies(tote_simt tote_conformance)
foreach(backend cuda hip)
  tote_add_simt_test(conformance ${backend} tote_conformance)
endforeach()
