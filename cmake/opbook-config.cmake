# find_package(opbook) gives one function.
#
#   opbook_add_package(<package> <binding sources>...)
#
# It builds the pybind11 module <package>._native from the binding sources and from the op sources
# that [tool.opbook] in pyproject.toml describes, and beside it one more build of the ops for each
# newer instruction set. To add to the settings, use the INTERFACE target <package>_settings.

set(OPBOOK_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../include")
set(OPBOOK_SUPPORT_DIR "${CMAKE_CURRENT_LIST_DIR}/../support")
set(_opbook_project_reader "${CMAKE_CURRENT_LIST_DIR}/../_build/project.py")
include("${CMAKE_CURRENT_LIST_DIR}/opbook-library.cmake")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

function(opbook_add_package package)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -P -X utf8 "${_opbook_project_reader}" "${CMAKE_CURRENT_SOURCE_DIR}"
    OUTPUT_VARIABLE project ERROR_VARIABLE problem RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "${problem}")
  endif()
  foreach(key sources include_dirs library_dirs libraries flags link_flags)
    set(${key} "")
    string(JSON count LENGTH "${project}" ${key})
    while(count GREATER 0)
      math(EXPR count "${count} - 1")
      string(JSON item GET "${project}" ${key} ${count})
      list(PREPEND ${key} "${item}")
    endwhile()
  endforeach()

  set(settings ${package}_settings)
  add_library(${settings} INTERFACE)
  target_include_directories(${settings} INTERFACE ${include_dirs})
  target_compile_options(${settings} INTERFACE ${flags})
  target_link_directories(${settings} INTERFACE ${library_dirs})
  target_link_libraries(${settings} INTERFACE ${libraries})
  target_link_options(${settings} INTERFACE ${flags} ${link_flags})
  set(CMAKE_INSTALL_RPATH ${library_dirs})

  pybind11_add_module(_native NO_EXTRAS ${ARGN} ${sources})
  _opbook_make_library(_native baseline ${settings})
  install(TARGETS _native LIBRARY DESTINATION "${package}")
  _opbook_add_tuned_builds(_native ${settings} "${package}" ${sources})
endfunction()
