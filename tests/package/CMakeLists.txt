add_dependencies(egg-test-programs egg_python)

set(variables PYTHONPATH=${PROJECT_BINARY_DIR}/python EGG_PROGRAM=$<TARGET_FILE:egg>
  EGG_REAL_EXAMPLE=$<TARGET_FILE:egg-example-real_weights> CXX=${CMAKE_CXX_COMPILER})
if(TARGET egg::mpi)
  list(APPEND variables EGG_MPIEXEC=${MPIEXEC_EXECUTABLE})
endif()

file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  string(REGEX REPLACE "^test_" "package." name ${name})
  add_test(NAME ${name} COMMAND ${Python_EXECUTABLE} -m pytest ${file})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${variables}"
    SKIP_REGULAR_EXPRESSION "No module named pytest;\n=+ [0-9]+ skipped in ")
endforeach()
# It starts early, or it would end alone.
set_tests_properties(package.tuning PROPERTIES COST 1)
