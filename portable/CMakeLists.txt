# Link-time optimisation would move code between objects that were compiled for different processors.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
add_compile_options(-fno-lto)

add_library(egg_portable STATIC registry.cpp)
target_include_directories(egg_portable PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(egg_portable PUBLIC egg::egg)

# egg_add_variant(name [flags...]) compiles variant.cpp for one instruction set.
function(egg_add_variant name)
  set(target egg_variant_${name})
  add_library(${target} OBJECT variant.cpp)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE egg::egg)
  target_compile_definitions(${target} PRIVATE EGG_VARIANT=${name})
  # Unoptimised, the standard library's inline functions would be emitted with these flags.
  target_compile_options(${target} PRIVATE ${ARGN} $<IF:$<CONFIG:Release>,-O3,-O2>)
  # A variant without flags is baseline code, and may share what it likes.
  if(ARGN)
    target_compile_definitions(${target} PRIVATE xsimd=xsimd_${name})
    set_property(TARGET egg_portable APPEND PROPERTY EGG_ISOLATED_VARIANTS ${name})
  endif()

  string(TOUPPER ${name} upper_name)
  target_compile_definitions(egg_portable PRIVATE EGG_HAS_VARIANT_${upper_name})
  target_sources(egg_portable PRIVATE $<TARGET_OBJECTS:${target}>)
  message(STATUS "egg: ${name} back end")
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  egg_add_variant(avx2 -mavx2)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  egg_add_variant(neon)
endif()
