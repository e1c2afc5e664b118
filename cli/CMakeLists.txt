# A cross build borrows the host's fmt, whose compiled library it cannot link.
if(CMAKE_CROSSCOMPILING)
  set(fmt_target fmt::fmt-header-only)
else()
  set(fmt_target fmt::fmt)
endif()

egg_add_program(egg SOURCES *.cpp
  LIBRARIES egg::gpt2 egg_built_gpus CLI11::CLI11 egg::toml ${fmt_target})
if(TARGET egg::mpi)
  target_link_libraries(egg PRIVATE egg::mpi)
  target_compile_definitions(egg PRIVATE EGG_WITH_MPI)
endif()

set(report_sources benchmark_run.cpp report.cpp)
list(TRANSFORM report_sources PREPEND ${PROJECT_SOURCE_DIR}/report/)
target_sources(egg PRIVATE ${report_sources})
# Reading and formatting text gains nothing from more, and takes much longer to compile.
set_source_files_properties(config_file.cpp report.cpp ${report_sources}
  PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O1>)
