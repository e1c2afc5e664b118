# The generated MSL as C++. Each value of a shader's constant has a copy, in a namespace of its own.

set(constants_of_matmul 64 65 66 67 128 129 130 131)
set(constants_of_softmax 1 2)
set(constants_of_attend 8 16 64)
set(generated ${PROJECT_BINARY_DIR}/gpu/shaders)
get_property(shaders GLOBAL PROPERTY EGG_SHADERS)
foreach(name IN LISTS shaders)
  # `threadgroup` both qualifies references and declares memory, and no macro can do both.
  add_custom_command(OUTPUT ${name}.inc
    COMMAND sed "s/^    threadgroup /    static /" ${generated}/${name}.metal > ${name}.inc
    DEPENDS ${generated}/${name}.metal VERBATIM)
  list(APPEND adapted ${name}.inc)
  if(NOT DEFINED constants_of_${name})
    set(constants_of_${name} 0)
  endif()
  foreach(value IN LISTS constants_of_${name})
    string(APPEND copies "namespace ${name}_${value} {\nconstexpr unsigned given = ${value};\n"
      "#include \"${name}.inc\"\n}\n")
    string(APPEND rows "{{\"${name}\", ${value}}, &run_thread<${name}_${value}::main0>},\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT copies.inc CONTENT "${copies}" @ONLY)
file(CONFIGURE OUTPUT rows.inc CONTENT "${rows}" @ONLY)
foreach(header simd/simd.h metal_atomic)
  file(CONFIGURE OUTPUT ${header} CONTENT "")
endforeach()
add_custom_target(egg_msl_as_cpp DEPENDS ${adapted})
add_dependencies(egg_msl_as_cpp egg_msl)

add_library(egg_msl_executor STATIC EXCLUDE_FROM_ALL msl_executor.cpp)
add_dependencies(egg_msl_executor egg_msl_as_cpp)
target_include_directories(egg_msl_executor SYSTEM PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(egg_msl_executor PUBLIC egg_executor egg_gpu)
target_compile_definitions(egg_msl_executor INTERFACE EGG_HAS_MSL_EXECUTOR)
target_compile_options(egg_msl_executor PRIVATE -fsigned-char -fno-strict-aliasing $<$<CONFIG:Release>:-O1>)
