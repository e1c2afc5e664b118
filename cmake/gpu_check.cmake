# scripts/gpu-check gives this as CMAKE_PROJECT_egg_INCLUDE. It leaves out whatever a check of a GPU
# does not use, so that the build is short and its programs also run on another machine.

set(EGG_MPI OFF)
set(EGG_INSTALL OFF)
set(EGG_HAS_MARCH_NATIVE OFF)
set(egg_skips_cpu_peers ON)
if(NOT EGG_METAL)
  # Where it is found, the tests run Metal's shaders in an emulator.
  set(EGG_SPIRV_CROSS OFF)
endif()

function(egg_keep_gpu_tests)
  get_target_property(sources egg-tests SOURCES)
  list(FILTER sources INCLUDE REGEX "/tests/(gpu/[^/]*|runtime/block_operations.cpp)$")
  set_property(TARGET egg-tests PROPERTY SOURCES ${sources})
endfunction()
cmake_language(DEFER CALL egg_keep_gpu_tests)
