# Link-time optimisation would move code between objects that were compiled for different processors.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
add_compile_options(-fno-lto)

add_library(egg_portable STATIC registry.cpp)
target_include_directories(egg_portable
  PUBLIC ${PROJECT_SOURCE_DIR} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(egg_portable PUBLIC egg::egg)

# egg_add_variant(name tag [flags...]) compiles variant.cpp for the tag in egg::arch. It is used
# where cpu::has_<name>() holds.
function(egg_add_variant name tag)
  set(target egg_variant_${name})
  add_library(${target} OBJECT variant.cpp)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE egg::egg)
  target_compile_definitions(${target} PRIVATE EGG_VARIANT=${name} EGG_VARIANT_TAG=${tag})
  # Unoptimised, the standard library's inline functions would be emitted with these flags.
  target_compile_options(${target} PRIVATE ${ARGN} $<IF:$<CONFIG:Release>,-O3,-O2>)
  # A variant without flags is baseline code, and may share what it likes.
  if(ARGN)
    target_compile_definitions(${target} PRIVATE xsimd=xsimd_${name} EGG_ISA_NAMESPACE=isa_${name})
    set_property(TARGET egg_portable APPEND PROPERTY EGG_ISOLATED_VARIANTS ${name})
  endif()
  target_sources(egg_portable PRIVATE $<TARGET_OBJECTS:${target}>)
  set(variant_list "${variant_list} EACH(${name})" PARENT_SCOPE)
  message(STATUS "egg: ${name} back end")
endfunction()

# In order of preference. AMX has never been timed, so it comes after the VNNI that it builds on.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  set(avx512 -mavx512bw -mavx512vl -mavx512vnni)
  egg_add_variant(avx512_vnni avx512_vnni ${avx512})
  egg_add_variant(amx amx ${avx512} -mamx-tile -mamx-int8)
  egg_add_variant(avx_vnni avx_vnni -mavx2 -mavxvnni)
  egg_add_variant(avx2 avx2 -mavx2)
  egg_add_variant(sse4 sse4 -msse4.1)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  egg_add_variant(neon_i8mm neon_i8mm -march=armv8.2-a+i8mm)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    foreach(bits 512 256 128)
      egg_add_variant(sve${bits} sve -march=armv8.2-a+sve -msve-vector-bits=${bits})
    endforeach()
  endif()
  egg_add_variant(neon_dotprod neon_dotprod -march=armv8.2-a+dotprod)
  egg_add_variant(neon neon)
endif()

file(CONFIGURE OUTPUT egg_variants.hpp
  CONTENT "#pragma once\n#define EGG_FOR_EACH_VARIANT(EACH)@variant_list@\n" @ONLY)
