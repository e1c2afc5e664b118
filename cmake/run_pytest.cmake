# cmake -DFILE=test_file -DVENV=folder -P run_pytest.cmake
#
# The interpreter is chosen as the test runs, so installing a package needs no new configure step.

find_program(zstd_program zstd)
if(NOT zstd_program)
  message("Cannot run: the zstd program is missing")
  return()
endif()

foreach(python python3 ${VENV}/bin/python)
  execute_process(COMMAND ${python} -c "import numpy, pytest, safetensors"
    RESULT_VARIABLE status ERROR_QUIET)
  if(status EQUAL 0)
    execute_process(COMMAND ${python} -m pytest ${FILE} COMMAND_ERROR_IS_FATAL ANY)
    return()
  endif()
endforeach()
message("Cannot run: no Python has numpy, pytest and safetensors; scripts/test provides them")
