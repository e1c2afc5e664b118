# The target egg::portable. An installed egg holds this folder too, so that the library is always
# compiled by its user's compiler, and only if something links it.

add_library(egg_portable STATIC EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/registry.cpp)
add_library(egg::portable ALIAS egg_portable)
target_include_directories(egg_portable PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/egg-portable)
target_link_libraries(egg_portable PUBLIC egg::egg)
# Every default then dispatches: see egg/arch/native.hpp.
target_compile_definitions(egg_portable PUBLIC EGG_WITH_PORTABLE)
# A project may pin its own files' instruction set with a definition that reaches these too.
set(egg_unforced -UEGG_FORCE_SCALAR -UEGG_FORCE_AVX2 -UEGG_FORCE_NEON)
# Floats must be rounded as written, or variants would differ.
set(egg_kernel_flags ${egg_unforced} -fno-fast-math -ffp-contract=off)
target_compile_options(egg_portable PRIVATE ${egg_kernel_flags})
set_target_properties(egg_portable PROPERTIES POSITION_INDEPENDENT_CODE ON)

# egg_add_variant(name tag [flags...]) compiles variant.cpp for the tag in egg::arch. It is used
# where cpu::has_<name>() holds.
function(egg_add_variant name tag)
  set(target egg_variant_${name})
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/variant.cpp)
  target_link_libraries(${target} PRIVATE egg::egg)
  target_compile_definitions(${target} PRIVATE EGG_VARIANT=${name} EGG_VARIANT_TAG=${tag})
  # Unoptimised, the standard library's inline functions would be emitted with these flags. Link-time
  # optimisation would move code between objects that were compiled for different processors.
  target_compile_options(${target} PRIVATE ${ARGN} -O2 -ftree-vectorize -fno-lto
    ${egg_kernel_flags})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF
    CXX_VISIBILITY_PRESET hidden)
  # A variant without flags is baseline code, and may share what it likes.
  if(ARGN)
    target_compile_definitions(${target} PRIVATE xsimd=xsimd_${name} EGG_ISA_NAMESPACE=isa_${name})
    set_property(TARGET egg_portable APPEND PROPERTY EGG_ISOLATED_VARIANTS ${name})
  endif()
  string(REPLACE _ - backend ${tag})
  set_property(TARGET egg_portable APPEND PROPERTY EGG_BACKENDS ${backend})
  target_sources(egg_portable PRIVATE $<TARGET_OBJECTS:${target}>)
  set(egg_variant_list "${egg_variant_list} EACH(${name})" PARENT_SCOPE)
endfunction()

# In order of preference.
set(egg_variant_list "")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  set(egg_avx512 -mavx512bw -mavx512cd -mavx512dq -mavx512vl)
  egg_add_variant(amx amx ${egg_avx512} -mavx512vnni -mamx-tile -mamx-int8)
  egg_add_variant(avx512_vnni avx512_vnni ${egg_avx512} -mavx512vnni)
  egg_add_variant(avx_vnni avx_vnni -mavx2 -mfma -mavxvnni)
  egg_add_variant(avx512 avx512 ${egg_avx512})
  egg_add_variant(avx2 avx2 -mavx2 -mfma)
  egg_add_variant(sse4 sse4 -msse4.1)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  egg_add_variant(neon_i8mm neon_i8mm -march=armv8.2-a+i8mm)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    set(EGG_SVE_BITS 512 256 128 CACHE STRING "The widths of SVE to compile for")
    foreach(egg_bits IN LISTS EGG_SVE_BITS)
      egg_add_variant(sve${egg_bits} sve -march=armv8.2-a+sve -msve-vector-bits=${egg_bits})
    endforeach()
  endif()
  egg_add_variant(neon_dotprod neon_dotprod -march=armv8.2-a+dotprod)
  egg_add_variant(neon neon)
endif()

file(CONFIGURE OUTPUT egg-portable/egg_variants.hpp
  CONTENT "#pragma once\n#define EGG_FOR_EACH_VARIANT(EACH)@egg_variant_list@\n" @ONLY)
