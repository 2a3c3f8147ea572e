set(TOTE_NVML_INCLUDE_DIR "" CACHE PATH "Build the tests' stand-in NVML against the nvml.h in here")

function(tote_add_fake target source folder file)
  add_library(${target} MODULE ${source})
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${file} SUFFIX ""
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${folder}")
  tote_warnings(${target})
endfunction()

foreach(age 0 1 2)
  tote_add_fake(tote_fake_nvml_${age} fake_nvml.c nvml_${age} libnvidia-ml.so.1)
  target_compile_definitions(tote_fake_nvml_${age} PRIVATE AGE=${age})
  if(TOTE_NVML_INCLUDE_DIR)
    target_compile_definitions(tote_fake_nvml_${age} PRIVATE WITH_NVIDIA_HEADER)
    target_include_directories(tote_fake_nvml_${age} SYSTEM PRIVATE "${TOTE_NVML_INCLUDE_DIR}")
  endif()
endforeach()

foreach(backend cuda hip)
  tote_add_fake(tote_fake_${backend} fake_plugin.c plugins libtote_${backend}.so)
  string(TOUPPER ${backend} name)
  target_compile_definitions(tote_fake_${backend} PRIVATE BACKEND="${name}")
  target_include_directories(tote_fake_${backend} PRIVATE "${PROJECT_SOURCE_DIR}/csrc")
  target_link_libraries(tote_fake_${backend} PRIVATE tote tote_variants)
endforeach()

foreach(topic files info pick self_test usage)
  tote_add_cpu_test(cli_${topic} "${CMAKE_COMMAND}" -E env
    "TOTE_TEST_COMMAND=$<TARGET_FILE:tote_cli>" "TOTE_TEST_FAKES=${CMAKE_CURRENT_BINARY_DIR}"
    "${TOTE_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/test_${topic}.py" -v)
endforeach()
