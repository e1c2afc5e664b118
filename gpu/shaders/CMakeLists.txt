# Each shader as SPIR-V, with and without the packed dot product, and as Metal's language. All are
# left in this folder of the build, as text that a C++ source can include.

find_program(EGG_GLSLC glslc REQUIRED)
find_program(EGG_SPIRV_CROSS spirv-cross)
file(GLOB sources CONFIGURE_DEPENDS *.comp)
file(GLOB common CONFIGURE_DEPENDS common/*.glsl)
list(APPEND common ${CMAKE_CURRENT_BINARY_DIR}/tasks.glsl)

foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  set(glslc ${EGG_GLSLC} --target-env=vulkan1.2 -Werror -I. -DTASK_FIELDS=FIELDS_OF_${name}_task)
  add_custom_command(OUTPUT ${name}.plain.inc ${name}.packed.inc
    COMMAND ${glslc} -mfmt=c ${source} -o ${name}.plain.inc
    COMMAND ${glslc} -mfmt=c -DPACKED_DOT ${source} -o ${name}.packed.inc
    DEPENDS ${source} ${common} COMMENT "Compiling ${name}.comp" VERBATIM)
  add_custom_command(OUTPUT ${name}.metal ${name}.metal.inc
    COMMAND ${glslc} ${source} -o ${name}.spv
    COMMAND ${CMAKE_COMMAND} -DSPIRV_CROSS=${EGG_SPIRV_CROSS} -DNAME=${name}
      -P ${PROJECT_SOURCE_DIR}/cmake/translate_to_msl.cmake
    DEPENDS ${source} ${common} ${PROJECT_SOURCE_DIR}/cmake/translate_to_msl.cmake
    COMMENT "Translating ${name}.comp" VERBATIM)
  list(APPEND names ${name})
  list(APPEND spirv ${name}.plain.inc)
  list(APPEND msl ${name}.metal)
  foreach(kind plain packed)
    string(APPEND spirv_arrays "const std::uint32_t ${name}_${kind}[] =\n#include \"${name}.${kind}.inc\"\n;\n")
  endforeach()
  string(APPEND spirv_rows "{\"${name}\", ${name}_plain, ${name}_packed},\n")
  string(APPEND msl_rows "{\"${name}\",\n#include \"${name}.metal.inc\"\n},\n")
endforeach()

list(JOIN names , joined_names)
set(generator ${PROJECT_SOURCE_DIR}/cmake/generate_glsl_tasks.cmake)
add_custom_command(OUTPUT tasks.glsl BYPRODUCTS task_layouts.inc
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DSHADERS=${joined_names} -P ${generator}
  DEPENDS ${generator} ${sources} DEPFILE tasks.d COMMENT "Translating the tasks to GLSL" VERBATIM)
add_custom_target(egg_glsl_tasks DEPENDS tasks.glsl)

set_property(GLOBAL PROPERTY EGG_SHADERS ${names})
file(CONFIGURE OUTPUT spirv.inc CONTENT "${spirv_arrays}const compiled_shader all_spirv[] = {\n${spirv_rows}};\n" @ONLY)
file(CONFIGURE OUTPUT msl.inc CONTENT "${msl_rows}" @ONLY)
add_custom_target(egg_spirv DEPENDS ${spirv})
add_dependencies(egg_spirv egg_glsl_tasks)
if(EGG_SPIRV_CROSS)
  add_custom_target(egg_msl DEPENDS ${msl})
  add_dependencies(egg_msl egg_glsl_tasks)
endif()
