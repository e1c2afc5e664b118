file(GLOB_RECURSE headers CONFIGURE_DEPENDS
  RELATIVE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/include/egg/*.hpp)
if(NOT TARGET egg::mpi)
  list(FILTER headers EXCLUDE REGEX "/mpi")
endif()

set(include_all "")
set(alone "")
foreach(header IN LISTS headers)
  string(APPEND include_all "#include <${header}>\n")
  file(CONFIGURE OUTPUT alone/${header}.cpp CONTENT "#include <${header}>\n")
  list(APPEND alone ${CMAKE_CURRENT_BINARY_DIR}/alone/${header}.cpp)
endforeach()
file(CONFIGURE OUTPUT all.cpp CONTENT "${include_all}")
file(CONFIGURE OUTPUT all_with_main.cpp
  CONTENT "#include <tests/headers/foreign_macros.hpp>\n${include_all}int main() {}\n")

# A definition that lacks `inline` stops this program from linking. scripts/check-all asks for it.
egg_add_program(egg-headers-twice NATIVE LIBRARIES egg::llm $<TARGET_NAME_IF_EXISTS:egg::mpi>
  SOURCES ${CMAKE_CURRENT_BINARY_DIR}/all.cpp ${CMAKE_CURRENT_BINARY_DIR}/all_with_main.cpp)
set_target_properties(egg-headers-twice PROPERTIES UNITY_BUILD OFF EXCLUDE_FROM_ALL ON)

# A program of its own, or the linker could take its inline functions from a file without the flag.
egg_add_program(egg-fast-math NATIVE BRIEF SOURCES fast_math.cpp LIBRARIES egg_test_main egg::egg)
target_compile_options(egg-fast-math PRIVATE -ffast-math)
target_link_options(egg-fast-math PRIVATE -ffast-math)
add_dependencies(egg-test-programs egg-fast-math)
add_test(NAME egg-fast-math COMMAND egg-fast-math)
set_tests_properties(egg-fast-math PROPERTIES LABELS unit)

add_test(NAME layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-layers)
add_test(NAME target-names COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-names ${CMAKE_CXX_COMPILER})
set_tests_properties(target-names PROPERTIES SKIP_RETURN_CODE 77)

set(include_flags "-I$<JOIN:$<TARGET_PROPERTY:egg_egg,INTERFACE_INCLUDE_DIRECTORIES>,;-I>")
add_test(NAME wrong-shapes COMMAND_EXPAND_LISTS
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-shapes ${CMAKE_CXX_COMPILER} "${include_flags}")
add_test(NAME default-tags COMMAND_EXPAND_LISTS
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-defaults ${CMAKE_CXX_COMPILER} "${include_flags}")

# tests/headers/check builds these. The target gives clang-tidy their flags.
add_library(egg_mixed_program OBJECT EXCLUDE_FROM_ALL mixed/main.cpp mixed/user.cpp)
target_link_libraries(egg_mixed_program PRIVATE egg::train)
target_compile_definitions(egg_mixed_program PRIVATE MIXED_USER=plain EGG_FORCE_SCALAR)

# Too slow for every build, so scripts/check-all asks for it. all.cpp goes without the native flags
# here, to show that each instruction set's header guards itself.
add_library(egg-headers-alone OBJECT EXCLUDE_FROM_ALL ${alone} ${CMAKE_CURRENT_BINARY_DIR}/all.cpp)
target_link_libraries(egg-headers-alone PRIVATE egg::llm $<TARGET_NAME_IF_EXISTS:egg::mpi>)
target_compile_options(egg-headers-alone PRIVATE -fsyntax-only)
set_source_files_properties(${alone} PROPERTIES COMPILE_OPTIONS "${egg_native_flags}")
set_target_properties(egg-headers-alone PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)

# egg_check_forced(tag flags...) checks that EGG_FORCE_<TAG> wins over wider flags.
function(egg_check_forced tag)
  string(TOUPPER ${tag} macro)
  add_library(egg-forced-${tag} OBJECT EXCLUDE_FROM_ALL forced.cpp)
  target_link_libraries(egg-forced-${tag} PRIVATE egg::egg)
  target_compile_definitions(egg-forced-${tag} PRIVATE EGG_FORCE_${macro} EGG_EXPECTED_TAG=${tag})
  target_compile_options(egg-forced-${tag} PRIVATE ${ARGN})
  add_dependencies(egg-forced egg-forced-${tag})
endfunction()

add_custom_target(egg-forced)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  egg_check_forced(scalar -march=haswell)
  egg_check_forced(avx2 -march=icelake-server)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  egg_check_forced(neon -march=armv8.2-a+dotprod)
endif()

# Forced inlining, and intrinsics that are macros when unoptimised, can fail at one level alone.
add_custom_target(egg-levels)
foreach(level O0 Og Os)
  add_library(egg-${level} OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/train.cpp)
  target_link_libraries(egg-${level} PRIVATE egg::train)
  target_compile_options(egg-${level} PRIVATE -${level})
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
    target_compile_options(egg-${level} PRIVATE -march=skylake-avx512)
  endif()
  set_target_properties(egg-${level} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_dependencies(egg-levels egg-${level})
endforeach()
