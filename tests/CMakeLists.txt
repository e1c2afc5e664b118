add_custom_target(egg-test-programs)

add_library(egg_test_main OBJECT main.cpp)
target_include_directories(egg_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(egg_test_main PUBLIC doctest::doctest)
# Clang 22 counts doctest's __COUNTER__ as an extension.
check_cxx_compiler_flag(-Wc2y-extensions EGG_WARNS_OF_C2Y)
target_compile_options(egg_test_main PUBLIC $<$<BOOL:${EGG_WARNS_OF_C2Y}>:-Wno-c2y-extensions>)

egg_add_program(egg-kernel-tests NATIVE SOURCES kernels/*.cpp LIBRARIES egg_test_main egg::portable)
# The level of the README's compile line, and of the variants.
target_compile_options(egg-kernel-tests PRIVATE $<$<CONFIG:Release>:-O2>)
# A test that names no Arch is of the kernels as they are included, static dimensions and all.
target_compile_definitions(egg-kernel-tests PRIVATE EGG_FORCE_NATIVE)

# The kernels as they are included, under AddressSanitizer and UndefinedBehaviorSanitizer. The preset
# `sanitize` also instruments every variant, and takes many times as long to build.
if(NOT CMAKE_CROSSCOMPILING)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  egg_add_program(egg-sanitized-kernel-tests NATIVE SOURCES kernels/*.cpp
    LIBRARIES egg_test_main egg::portable ${sanitizers})
  target_compile_options(egg-sanitized-kernel-tests PRIVATE
    ${sanitizers} -fno-sanitize-address-use-after-scope -Og -UNDEBUG)
  target_compile_definitions(egg-sanitized-kernel-tests PRIVATE
    EGG_FORCE_NATIVE EGG_ARCHITECTURES=egg::arch::native)
  set_target_properties(egg-sanitized-kernel-tests PROPERTIES
    EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
  add_custom_target(run-sanitized-kernel-tests COMMAND egg-sanitized-kernel-tests USES_TERMINAL)
endif()

# These are the same code on any processor, and slow to build and to emulate.
if(NOT CMAKE_CROSSCOMPILING)
  set(host_only gpu/*.cpp distributed/*.cpp)
  add_subdirectory(gpu/executor)
  if(TARGET egg_msl)
    add_subdirectory(gpu/msl)
  endif()
endif()
egg_add_program(egg-tests BRIEF
  SOURCES core/*.cpp runtime/*.cpp es/*.cpp models/*.cpp io/*.cpp train/*.cpp ${host_only}
  LIBRARIES egg_test_main $<TARGET_NAME_IF_EXISTS:egg_executor>
    $<TARGET_NAME_IF_EXISTS:egg_msl_executor> egg_built_gpus egg::llm)
target_compile_definitions(egg-tests PRIVATE EGG_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data"
  $<$<BOOL:${CMAKE_CROSSCOMPILING}>:EGG_TESTS_ARE_EMULATED>)

add_dependencies(egg-test-programs egg-kernel-tests egg-tests)

# One target, since Make builds several one after another.
if(TARGET egg-bench)
  add_custom_target(egg-gpu-check-programs)
  add_dependencies(egg-gpu-check-programs egg egg-bench egg-gpu-profile egg-tests)
endif()

# These cases take as long as the rest, and an emulator minutes, so they run side by side.
set(longest "the weights do not depend*,training beats*,*teaches the transformer*")
add_test(NAME egg-tests.longest COMMAND egg-tests --test-case=${longest})
add_test(NAME egg-tests.others COMMAND egg-tests --test-case-exclude=${longest}
  --test-suite-exclude=gpu,vulkan)
add_test(NAME egg-tests.gpu COMMAND egg-tests --test-suite=gpu)
set_tests_properties(egg-tests.gpu PROPERTIES DISABLED ${CMAKE_CROSSCOMPILING})
add_test(NAME egg-kernel-tests COMMAND egg-kernel-tests)
# doctest succeeds when it has nothing to run.
set_tests_properties(egg-tests.longest egg-tests.others egg-tests.gpu egg-kernel-tests PROPERTIES
  LABELS unit FAIL_REGULAR_EXPRESSION "test cases: +0 ")

# The cases that take any GPU, again with the shaders.
set(on_any_gpu --source-file=*/gpu/training.cpp,*/es/nodes.cpp,*/gpu/direct.cpp,*/block_operations.cpp
  "--test-case-exclude=a step is one replay*,a run too large*,an atom that fails*,auto takes*,a large step*")
add_test(NAME shaders.vulkan COMMAND egg-tests ${on_any_gpu})
add_test(NAME shaders.msl COMMAND egg-tests ${on_any_gpu})
add_test(NAME egg-tests.vulkan COMMAND egg-tests --test-suite=vulkan)
set_tests_properties(shaders.vulkan shaders.msl egg-tests.vulkan PROPERTIES
  SKIP_RETURN_CODE 77 FAIL_REGULAR_EXPRESSION "test cases: +0 "
  ENVIRONMENT XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache)
foreach(kind vulkan msl)
  set_property(TEST shaders.${kind} APPEND PROPERTY ENVIRONMENT EGG_TEST_SHADERS=${kind})
endforeach()
if(NOT EGG_VULKAN)
  set_tests_properties(shaders.vulkan egg-tests.vulkan PROPERTIES DISABLED ON)
endif()
if(NOT TARGET egg_msl_executor)
  set_tests_properties(shaders.msl PROPERTIES DISABLED ON)
endif()

get_property(backends TARGET egg_portable PROPERTY EGG_BACKENDS)
list(REMOVE_DUPLICATES backends)
foreach(backend IN LISTS backends ITEMS reference)
  add_test(NAME kernels.${backend} COMMAND egg-kernel-tests --test-case=*portable*)
  set_tests_properties(kernels.${backend} PROPERTIES LABELS unit ENVIRONMENT EGG_BACKEND=${backend}
    SKIP_REGULAR_EXPRESSION "cannot run here" FAIL_REGULAR_EXPRESSION "test cases: +[01] ")
endforeach()
foreach(backend IN LISTS backends ITEMS reference unknown)
  add_test(NAME defaults.${backend} COMMAND egg-tests "--test-case=by default*EGG_BACKEND*")
  set_tests_properties(defaults.${backend} PROPERTIES ENVIRONMENT EGG_BACKEND=${backend}
    FAIL_REGULAR_EXPRESSION "test cases: +[01] " DISABLED ${CMAKE_CROSSCOMPILING})
endforeach()

get_property(variants TARGET egg_portable PROPERTY EGG_ISOLATED_VARIANTS)
foreach(variant IN LISTS variants)
  add_test(NAME isolation.${variant}
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DVARIANT=${variant}
      -DOBJECT=$<TARGET_OBJECTS:egg_variant_${variant}>
      -P ${PROJECT_SOURCE_DIR}/cmake/check_weak_symbols.cmake)
  # Only for ELF objects does nm mark the weak functions.
  if(NOT CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF")
    set_tests_properties(isolation.${variant} PROPERTIES DISABLED ON)
  endif()
endforeach()

# tests/bochs/check links this itself. The target gives clang-tidy its flags.
add_library(egg_bochs_program OBJECT EXCLUDE_FROM_ALL bochs/program.cpp)
target_link_libraries(egg_bochs_program PRIVATE egg::egg)

# And tests/fuzz/check builds this.
add_library(egg_fuzz_target OBJECT EXCLUDE_FROM_ALL fuzz/safetensors.cpp)
target_link_libraries(egg_fuzz_target PRIVATE egg::train)

add_subdirectory(headers)
add_subdirectory(python)
if(EGG_BUILD_PYTHON)
  add_subdirectory(package)
endif()
