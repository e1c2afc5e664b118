egg_add_program(egg-probe BRIEF SOURCES probe.cpp LIBRARIES egg::llm)
add_dependencies(egg-test-programs egg egg-probe)

set(programs EGG_PROGRAM=$<TARGET_FILE:egg> EGG_PROBE=$<TARGET_FILE:egg-probe>)
# It is slow to build, so it is no dependency. Its tests are skipped until something has built it.
if(TARGET egg-bench)
  list(APPEND programs EGG_BENCH=$<TARGET_FILE:egg-bench>)
endif()

if(TARGET egg_executor_module)
  list(APPEND programs EGG_EXECUTOR=$<TARGET_FILE:egg_executor_module>)
endif()

if(TARGET egg::mpi)
  list(APPEND programs EGG_MPIEXEC=${MPIEXEC_EXECUTABLE} EGG_MPI_EXAMPLE=$<TARGET_FILE:egg-example-mpi>)
endif()

file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS files)
  cmake_path(GET file STEM name)
  string(REGEX REPLACE "^test_" "python." name ${name})
  add_test(NAME ${name}
    COMMAND ${CMAKE_COMMAND} -DFILE=${file} -DVENV=${PROJECT_SOURCE_DIR}/build/venv
      -P ${PROJECT_SOURCE_DIR}/cmake/run_pytest.cmake)
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "${programs};XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache"
    # The second pattern is pytest's summary of a file whose every test was skipped.
    SKIP_REGULAR_EXPRESSION "^Cannot run: ;\n=+ [0-9]+ skipped in "
    # The host's Python cannot start a program that was built for another processor.
    DISABLED ${CMAKE_CROSSCOMPILING})
endforeach()
