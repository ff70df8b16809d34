# find_package(opbook) gives one function.
#
#   opbook_add_package(<package> <binding sources>...)
#
# It builds the pybind11 module <package>._native from the binding sources and from the op sources
# that [tool.opbook] in pyproject.toml describes, and beside it one more build of the ops for each
# newer instruction set, and one for CUDA if there is an nvcc. To add to the settings of the builds
# for the CPU, use the INTERFACE target <package>_settings.

set(OPBOOK_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../include")
set(OPBOOK_SUPPORT_DIR "${CMAKE_CURRENT_LIST_DIR}/../support")
set(_opbook_project_reader "${CMAKE_CURRENT_LIST_DIR}/project.py")
include("${CMAKE_CURRENT_LIST_DIR}/opbook-library.cmake")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# Sets `result` to the list under `key` in a JSON object.
function(_opbook_json_list json key result)
  set(items "")
  string(JSON count LENGTH "${json}" ${key})
  while(count GREATER 0)
    math(EXPR count "${count} - 1")
    string(JSON item GET "${json}" ${key} ${count})
    list(PREPEND items "${item}")
  endwhile()
  set(${result} "${items}" PARENT_SCOPE)
endfunction()

# Has opbook compile the CUDA code, as opbook.build would, and sets `result` to its account of that.
# pip hides the environment that opbook is in, so each likely interpreter is tried, with -E.
function(_opbook_build_cuda package result)
  foreach(python "${Python_EXECUTABLE}" "$ENV{VIRTUAL_ENV}/bin/python" "$ENV{CONDA_PREFIX}/bin/python")
    execute_process(COMMAND "${python}" -E -P -c "import opbook" RESULT_VARIABLE missing ERROR_QUIET)
    if(NOT missing)
      execute_process(
        COMMAND "${CMAKE_COMMAND}" -E env "CXX=${CMAKE_CXX_COMPILER}" "${python}" -E -P -X utf8
                -m opbook._build.package "${CMAKE_CURRENT_SOURCE_DIR}" ${package}
        OUTPUT_VARIABLE account ERROR_VARIABLE problem RESULT_VARIABLE failed)
      if(failed)
        message(FATAL_ERROR "${problem}")
      endif()
      set(${result} "${account}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
  set(note "No Python here can import opbook, so ${package} is built for the CPU alone.")
  set(${result} "{\"link\": [], \"cuda\": [], \"notes\": [\"${note}\"]}" PARENT_SCOPE)
endfunction()

function(opbook_add_package package)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -P -X utf8 "${_opbook_project_reader}" "${CMAKE_CURRENT_SOURCE_DIR}"
    OUTPUT_VARIABLE project ERROR_VARIABLE problem RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "${problem}")
  endif()
  foreach(key sources include_dirs library_dirs libraries flags link_flags)
    _opbook_json_list("${project}" ${key} ${key})
  endforeach()

  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
  list(FILTER sources EXCLUDE REGEX "[.]cu$")
  _opbook_build_cuda(${package} account)
  foreach(key link cuda notes)
    _opbook_json_list("${account}" ${key} ${key})
  endforeach()
  foreach(note IN LISTS notes)
    message(WARNING "${note}")
  endforeach()
  if(cuda)
    install(PROGRAMS "${cuda}" DESTINATION "${package}" RENAME _native.cuda.so)
  endif()

  set(settings ${package}_settings)
  add_library(${settings} INTERFACE)
  target_include_directories(${settings} INTERFACE ${include_dirs})
  if(link)
    target_include_directories(${settings} SYSTEM INTERFACE "${OPBOOK_SUPPORT_DIR}/sim/include")
  endif()
  target_compile_options(${settings} INTERFACE ${flags})
  target_link_directories(${settings} INTERFACE ${library_dirs})
  target_link_libraries(${settings} INTERFACE ${link} ${libraries})
  target_link_options(${settings} INTERFACE ${flags} ${link_flags})
  set(CMAKE_INSTALL_RPATH ${library_dirs})

  pybind11_add_module(_native NO_EXTRAS ${ARGN} ${sources})
  _opbook_make_library(_native baseline ${settings})
  install(TARGETS _native LIBRARY DESTINATION "${package}")
  _opbook_add_tuned_builds(_native ${settings} "${package}" ${sources})
endfunction()
