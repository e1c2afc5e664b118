# The extension module egg._core. It links the kernels that the other programs do, so a build with
# tests compiles them once. Outside pip, the package is laid out in the build folder's python/.

nanobind_add_module(egg_python NOMINSIZE NB_DOMAIN egg NB_SUPPRESS_WARNINGS
  src/kernels.cpp src/module.cpp src/optimizer.cpp src/pretrained.cpp src/training.cpp)
set(package ${PROJECT_BINARY_DIR}/python/egg)
set_target_properties(egg_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(egg_python PROPERTIES UNITY_BUILD ON)
endif()
target_include_directories(egg_python PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(egg_python PRIVATE egg::portable egg::pcre2)
# Otherwise a PCRE2 that the process has already loaded could replace parts of a static one.
target_link_options(egg_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,libpcre2-8.a>)

if(SKBUILD)
  target_include_directories(egg_python SYSTEM PRIVATE ${egg_json_folder}/include)
else()
  target_link_libraries(egg_python PRIVATE nlohmann_json::nlohmann_json)
endif()
if(zstd_FOUND)
  target_link_libraries(egg_python PRIVATE egg::zstd)
else()
  target_compile_definitions(egg_python PRIVATE EGG_WITHOUT_ZSTD)
endif()
if(EGG_CUDA OR EGG_HIP OR EGG_VULKAN OR EGG_METAL)
  target_link_libraries(egg_python PRIVATE egg_built_gpus egg_gpu)
else()
  target_compile_definitions(egg_python PRIVATE EGG_WITHOUT_GPU_HOST)
endif()

# egg.get_include() names one folder, which holds all that egg::egg needs.
list(GET egg_xsimd_include 0 xsimd_folder)
if(SKBUILD)
  install(TARGETS egg_python LIBRARY DESTINATION egg)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/egg ${xsimd_folder}/xsimd DESTINATION egg/include)
  return()
endif()

# nanobind's own sources are not held to egg's warnings or lint.
get_target_property(libraries egg_python LINK_LIBRARIES)
list(FILTER libraries INCLUDE REGEX "^nanobind")
target_compile_options(${libraries} PRIVATE -w -O1)
set_target_properties(${libraries} PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)

file(MAKE_DIRECTORY ${package}/include)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/egg ${package}/include/egg SYMBOLIC)
file(CREATE_LINK ${xsimd_folder}/xsimd ${package}/include/xsimd SYMBOLIC)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/egg egg/*.py egg/*.pyi egg/py.typed)
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/egg/${source} ${package}/${source} SYMBOLIC)
endforeach()
