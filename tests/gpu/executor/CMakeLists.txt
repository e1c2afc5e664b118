add_library(egg_executor STATIC EXCLUDE_FROM_ALL executor.cpp fibres.cpp instructions.cpp)
target_link_libraries(egg_executor PUBLIC egg::egg PRIVATE Boost::context)
target_compile_options(egg_executor PRIVATE $<$<CONFIG:Release>:-O2>)
set_target_properties(egg_executor PROPERTIES UNITY_BUILD OFF POSITION_INDEPENDENT_CODE ON)

if(EGG_HIP)
  add_library(egg_executor_module MODULE module.cpp)
  target_link_libraries(egg_executor_module PRIVATE egg_executor)
  set_target_properties(egg_executor_module PROPERTIES OUTPUT_NAME egg-hip)
  add_dependencies(egg-test-programs egg_executor_module)
endif()

# For scripts/gpu-counts. Its options are GCC's.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(../counts/counted_kernels.cpp PROPERTIES COMPILE_OPTIONS
    "-fsanitize=thread;--param=tsan-instrument-func-entry-exit=0")
endif()
add_executable(egg-gpu-counts EXCLUDE_FROM_ALL
  ../counts/counts.cpp ../counts/counted_kernels.cpp fibres.cpp instructions.cpp)
target_link_libraries(egg-gpu-counts PRIVATE egg_gpu egg::train Boost::context)
target_compile_definitions(egg-gpu-counts PRIVATE EGG_FORCE_SCALAR)
target_compile_options(egg-gpu-counts PRIVATE -O1)
set_target_properties(egg-gpu-counts PROPERTIES UNITY_BUILD OFF)
