# Builds bench/operators, but only on request, so that a broken cuDNN cannot break an install.
add_executable(operators main.c cases.c trial.c ../tbe/machine.c ../tbe/timing.c)
target_include_directories(operators PRIVATE ../tbe)
target_compile_definitions(operators PRIVATE _GNU_SOURCE)
target_link_libraries(operators PRIVATE tote_terminal OpenMP::OpenMP_C)
tote_warnings(operators)

# NVIDIA's wheels have the library only under its versioned name.
set(cuda_folders ENV CUDA_HOME /usr/local/cuda)
find_path(CUDNN_INCLUDE cudnn.h HINTS ENV CUDNN_ROOT ${cuda_folders} PATH_SUFFIXES include)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 libcudnn.so.8 NAMES_PER_DIR
             HINTS ENV CUDNN_ROOT ${cuda_folders} PATH_SUFFIXES lib lib64)
find_path(CUDNN_CUDA_INCLUDE cuda_runtime_api.h HINTS ${cuda_folders}
          PATH_SUFFIXES include targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include)
# With tests on, "cuda" may be the emulator, whose memory cuDNN cannot use.
if(CUDNN_INCLUDE AND CUDNN_LIBRARY AND CUDNN_CUDA_INCLUDE AND NOT TOTE_BUILD_TESTS)
  target_sources(operators PRIVATE cudnn.c)
  target_compile_definitions(operators PRIVATE BENCH_CUDNN)
  target_include_directories(operators SYSTEM PRIVATE "${CUDNN_INCLUDE}" "${CUDNN_CUDA_INCLUDE}")
  target_link_libraries(operators PRIVATE "${CUDNN_LIBRARY}")
endif()

if(NOT TOTE_BUILD_TESTS)
  set_target_properties(operators PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
