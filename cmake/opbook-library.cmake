# Builds op libraries. opbook's own CMakeLists.txt and opbook-config.cmake both include this, after
# setting OPBOOK_INCLUDE_DIR and OPBOOK_SUPPORT_DIR.

# The flags are in a JSON file because opbook.build reads them too.
file(READ "${CMAKE_CURRENT_LIST_DIR}/opbook-flags.json" _opbook_flags)

function(_opbook_flags_of key result)
  string(JSON items GET "${_opbook_flags}" "${key}")
  string(REGEX MATCHALL "-[^\"]+" flags "${items}")
  set(${result} ${flags} PARENT_SCOPE)
endfunction()

set(OPBOOK_ISAS "")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT MSVC)
  set(OPBOOK_ISAS x86-64-v3 x86-64-v4)
endif()

function(_opbook_configure target isa)
  target_compile_features(${target} PRIVATE cxx_std_17)
  target_include_directories(${target} PRIVATE "${OPBOOK_INCLUDE_DIR}")
  if(MSVC)
    return()
  endif()
  _opbook_flags_of(compile flags)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    _opbook_flags_of(gcc more)
    list(APPEND flags "$<$<COMPILE_LANGUAGE:CXX>:${more}>")
  endif()
  if(NOT isa STREQUAL "baseline")
    _opbook_flags_of(${isa} more)
    list(APPEND flags ${more})
  endif()
  target_compile_options(${target} PRIVATE ${flags})
endfunction()

# Makes `target` an op library for one instruction set. What `settings` holds applies to it too.
function(_opbook_make_library target isa settings)
  # Only these two support sources depend on the instruction set; the rest are compiled once.
  set(tuned "${OPBOOK_SUPPORT_DIR}/formula.cc" "${OPBOOK_SUPPORT_DIR}/library.cc")
  if(NOT TARGET ${settings}_support)
    file(GLOB common "${OPBOOK_SUPPORT_DIR}/*.cc")
    list(REMOVE_ITEM common ${tuned})
    add_library(${settings}_support OBJECT ${common})
    _opbook_configure(${settings}_support baseline)
    target_link_libraries(${settings}_support PRIVATE ${settings})
  endif()
  target_sources(${target} PRIVATE ${tuned})
  _opbook_configure(${target} ${isa})
  target_link_libraries(${target} PRIVATE ${settings} ${settings}_support)
endfunction()

# Adds `name`.<isa>.so for each instruction set beyond the baseline. The runtime picks one of them.
function(_opbook_add_tuned_builds name settings destination)
  foreach(isa IN LISTS OPBOOK_ISAS)
    add_library(${name}_${isa} MODULE ${ARGN})
    _opbook_make_library(${name}_${isa} ${isa} ${settings})
    set_target_properties(${name}_${isa} PROPERTIES PREFIX "" OUTPUT_NAME "${name}.${isa}")
    install(TARGETS ${name}_${isa} LIBRARY DESTINATION "${destination}")
  endforeach()
endfunction()
