# opbook is not on PyPI, so it cannot be a build requirement. This finds the copy that is installed
# in the environment being built for. pip hides that environment with PYTHONPATH, and other tools
# build in one of their own, so each likely interpreter is asked with PYTHONPATH ignored (-E).
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
foreach(python "${Python_EXECUTABLE}" "$ENV{VIRTUAL_ENV}/bin/python" "$ENV{CONDA_PREFIX}/bin/python")
  if(NOT opbook_DIR)
    execute_process(
      COMMAND "${python}" -E -P -X utf8 -c "import opbook; print(opbook.get_cmake_dir(), end='')"
      OUTPUT_VARIABLE opbook_DIR ERROR_QUIET)
  endif()
endforeach()
if(NOT opbook_DIR)
  message(FATAL_ERROR "opbook is not installed in this environment. Run `pip install .` in a "
                      "clone of opbook first, or pass -Ccmake.define.opbook_DIR=<its cmake folder>.")
endif()
find_package(opbook CONFIG REQUIRED PATHS "${opbook_DIR}" NO_DEFAULT_PATH)
