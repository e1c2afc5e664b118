# The header-only targets. Their dependencies are BUILD_INTERFACE because an installed egg looks for
# them afresh, with the consumer's compiler: see egg-config.cmake.in.

add_library(egg_egg INTERFACE)
add_library(egg::egg ALIAS egg_egg)
set_target_properties(egg_egg PROPERTIES EXPORT_NAME egg)
target_compile_features(egg_egg INTERFACE cxx_std_20)
target_include_directories(egg_egg INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(egg_egg SYSTEM INTERFACE "$<BUILD_INTERFACE:${egg_xsimd_include}>")
if(EGG_OPENMP AND OpenMP_CXX_FOUND)
  target_link_libraries(egg_egg INTERFACE $<BUILD_INTERFACE:OpenMP::OpenMP_CXX>)
endif()

if(zstd_FOUND AND nlohmann_json_FOUND)
  add_library(egg_train INTERFACE)
  add_library(egg::train ALIAS egg_train)
  set_target_properties(egg_train PROPERTIES EXPORT_NAME train)
  target_link_libraries(egg_train INTERFACE
    egg::egg $<BUILD_INTERFACE:egg::zstd> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
endif()

if(TARGET egg::train AND pcre2_FOUND)
  add_library(egg_llm INTERFACE)
  add_library(egg::llm ALIAS egg_llm)
  add_library(egg::gpt2 ALIAS egg_llm)
  target_link_libraries(egg_llm INTERFACE egg::train egg::portable egg::pcre2
    $<TARGET_NAME_IF_EXISTS:egg::utf8proc>)
endif()

if(EGG_MPI AND MPI_CXX_FOUND)
  add_library(egg_mpi INTERFACE)
  add_library(egg::mpi ALIAS egg_mpi)
  target_link_libraries(egg_mpi INTERFACE egg::egg MPI::MPI_CXX Threads::Threads)
endif()
