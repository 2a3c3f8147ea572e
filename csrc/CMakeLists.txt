find_package(OpenMP COMPONENTS C)
if(NOT OpenMP_C_FOUND)
  message(FATAL_ERROR "Tote needs OpenMP. Build with gcc, or for clang run `apt-get install libomp-dev`.")
endif()
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS checkpoint/*.c core/*.c ops/*.c cpu/*.c)

# Only the kernels are compiled for an instruction set, so the rest runs on any CPU.
set(isas portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(PREPEND isas avx512 avx2)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(PREPEND isas neon)
endif()
set(flags_neon -DTOTE_SIMD_NEON)
set(flags_avx2 -DTOTE_SIMD_AVX2 -mavx2 -mfma -mf16c)
set(flags_avx512 -DTOTE_SIMD_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
foreach(isa IN LISTS isas)
  # A kernel for each size of tile takes most of the build's time, and far longer under sanitizers.
  set(unrolled yes)
  if(isa STREQUAL portable OR TOTE_SANITIZE)
    set(unrolled no)
  endif()
  if(NOT TOTE_SANITIZE) # -O3 would copy each loop for every branch in it
    list(APPEND flags_${isa} $<$<CONFIG:Release>:-O2> -ftree-vectorize)
  endif()
  if(TOTE_SANITIZE MATCHES fuzzer) # it is after the parser, and runs only the portable kernels
    list(APPEND flags_${isa} -fno-sanitize=all $<$<STREQUAL:${isa},portable>:-fsanitize=address>)
  endif()
  foreach(kind primitives fixed kernels)
    tote_generate(cpu_${kind}.c.j2 cpu_${kind}_${isa}.c isa=${isa} unrolled=${unrolled})
    set(source "${TOTE_GENERATED}/cpu_${kind}_${isa}.c")
    set_source_files_properties("${source}" PROPERTIES COMPILE_OPTIONS "${flags_${isa}}")
    list(PREPEND sources "${source}")
  endforeach()
  if(unrolled) # these loops test a type that never changes, so there the copies pay
    set_property(SOURCE "${TOTE_GENERATED}/cpu_primitives_${isa}.c" APPEND
                 PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
  endif()
endforeach()

add_library(tote SHARED ${sources})
add_library(Tote::tote ALIAS tote)
set_target_properties(tote PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 C_VISIBILITY_PRESET hidden)
target_include_directories(tote
  PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE .)
target_compile_definitions(tote PRIVATE _GNU_SOURCE)
# Multiplies and adds are fused only where a rule says so, so that every variant of it rounds alike.
target_compile_options(tote PRIVATE -ffp-contract=off -fno-math-errno)
target_link_libraries(tote PRIVATE $<BUILD_INTERFACE:tote_variants> OpenMP::OpenMP_C Threads::Threads m ${CMAKE_DL_LIBS})
# OpenMP's threads and the fork handler outlive any dlclose.
target_link_options(tote PRIVATE LINKER:-z,nodelete)
tote_warnings(tote)

add_subdirectory(terminal)
