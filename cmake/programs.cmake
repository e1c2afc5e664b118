# How egg's own programs are compiled. None of this reaches a consumer.

include(CheckCXXCompilerFlag)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include_directories(${PROJECT_SOURCE_DIR})
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion)
if(EGG_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()

set(egg_native_flags "")
if(NOT CMAKE_CROSSCOMPILING)
  check_cxx_compiler_flag(-march=native EGG_HAS_MARCH_NATIVE)
  if(EGG_HAS_MARCH_NATIVE)
    set(egg_native_flags -march=native)
  endif()
endif()

# egg_add_program(name [NATIVE] [BRIEF] SOURCES patterns... LIBRARIES targets...)
# A NATIVE program uses every instruction of the machine that builds it. A BRIEF one runs for
# less time than -O3 would add to its build.
function(egg_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 program "NATIVE;BRIEF" "" "SOURCES;LIBRARIES")
  file(GLOB sources CONFIGURE_DEPENDS ${program_SOURCES})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${program_LIBRARIES})
  if(program_NATIVE)
    target_compile_options(${name} PRIVATE ${egg_native_flags})
    # Without any flag, x86-64 has no kernels to compile.
    if(NOT egg_native_flags AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
      target_compile_options(${name} PRIVATE -msse4.1)
    endif()
  endif()
  if(program_BRIEF)
    target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
endfunction()
