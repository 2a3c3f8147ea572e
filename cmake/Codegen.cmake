# tote_generate(TEMPLATE OUTPUT [NAME=VALUE ...] [DEPENDS FILE...]) renders codegen/TEMPLATE into
# TOTE_GENERATED.

# The first python3 on PATH may be another than the one that the system's Jinja2 belongs to.
if(NOT TOTE_PYTHON)
  find_package(Python3 QUIET COMPONENTS Interpreter)
  foreach(python IN ITEMS "${Python3_EXECUTABLE}" /usr/bin/python3)
    execute_process(COMMAND "${python}" -c "import jinja2" RESULT_VARIABLE failed ERROR_QUIET)
    if(NOT failed)
      set(TOTE_PYTHON "${python}" CACHE FILEPATH "A Python 3 that has Jinja2" FORCE)
      break()
    endif()
  endforeach()
endif()
if(NOT TOTE_PYTHON)
  message(FATAL_ERROR "Tote's build needs Python 3 with Jinja2. Run `apt-get install "
                      "python3-jinja2` or `pip install jinja2`, or set TOTE_PYTHON.")
endif()

set(TOTE_GENERATED "${PROJECT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${TOTE_GENERATED}")

function(tote_generate template output)
  set(codegen "${PROJECT_SOURCE_DIR}/codegen")
  cmake_parse_arguments(given "" "" DEPENDS ${ARGN})
  add_custom_command(
    OUTPUT "${TOTE_GENERATED}/${output}"
    COMMAND "${TOTE_PYTHON}" -B "${codegen}/generate.py" ${template} "${TOTE_GENERATED}/${output}"
            ${given_UNPARSED_ARGUMENTS}
    DEPENDS "${codegen}/generate.py" "${codegen}/variants.py" "${codegen}/${template}"
            "${PROJECT_SOURCE_DIR}/csrc/common/traits.h" ${given_DEPENDS}
    VERBATIM)
endfunction()

tote_generate(variants.h.j2 variants.h)
file(GLOB shared RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS
     include/tote/*.h csrc/core/*.h csrc/common/*.h codegen/variants.py)
list(JOIN shared ":" joined)
tote_generate(build_id.h.j2 build_id.h "sources=${joined}" DEPENDS ${shared})
add_custom_target(tote_variants_header DEPENDS "${TOTE_GENERATED}/variants.h" "${TOTE_GENERATED}/build_id.h")
add_library(tote_variants INTERFACE)
target_include_directories(tote_variants INTERFACE "${TOTE_GENERATED}")
add_dependencies(tote_variants tote_variants_header)
