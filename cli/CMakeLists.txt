# Arguments and reports are not worth optimising. These cold sources must reach the library's
# loops only through the hot ones.
set(cold_sources config_file.cpp llm_arguments.cpp main.cpp report.cpp)
file(GLOB hot_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM hot_sources ${cold_sources})
file(GLOB report_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/report/*.cpp)

# A cross build borrows the host's fmt, whose compiled library it cannot link.
if(CMAKE_CROSSCOMPILING)
  set(fmt_target fmt::fmt-header-only)
else()
  set(fmt_target fmt::fmt)
endif()

add_library(egg_cold STATIC ${cold_sources} ${report_sources})
target_link_libraries(egg_cold PRIVATE egg::train CLI11::CLI11 egg::toml ${fmt_target})
target_compile_options(egg_cold PRIVATE -O0)

add_executable(egg ${hot_sources})
target_link_libraries(egg PRIVATE egg::llm egg::portable ${fmt_target})
if(EGG_CUDA OR EGG_HIP OR EGG_VULKAN OR EGG_METAL)
  target_link_libraries(egg PRIVATE egg_built_gpus egg_gpu)
else()
  target_compile_definitions(egg PRIVATE EGG_WITHOUT_GPU_HOST)
endif()
if(TARGET egg::mpi)
  target_link_libraries(egg PRIVATE egg::mpi)
  target_compile_definitions(egg PRIVATE EGG_WITH_MPI)
endif()
# Last, since the linker keeps the first copy of an inline function.
target_link_libraries(egg PRIVATE egg_cold)
