include(CheckCXXSourceCompiles)

# native.cpp comes last, so that the linker takes baseline copies of whatever it shares.
egg_add_program(egg-bench SOURCES attention.cpp gpu.cpp kernels.cpp layers.cpp main.cpp networks.cpp operations.cpp
  peak.cpp scaled.cpp steps.cpp peers/peers.cpp peers/plain_loop.cpp
  LIBRARIES egg::train egg::portable egg_built_gpus benchmark::benchmark CLI11::CLI11)
target_compile_definitions(egg-bench PRIVATE
  EGG_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O1)

# Peers that do not dispatch get AVX2, the widest that gemmlowp has, if this machine does.
set(CMAKE_REQUIRED_FLAGS ${egg_native_flags})
check_cxx_source_compiles("int main() { return __AVX2__; }" EGG_HOST_HAS_AVX2)
unset(CMAKE_REQUIRED_FLAGS)
if(EGG_HOST_HAS_AVX2)
  set_source_files_properties(peers/plain_loop.cpp peers/gemmlowp.cpp
    PROPERTIES COMPILE_OPTIONS -mavx2 COMPILE_DEFINITIONS GEMMLOWP_ENABLE_AVX2)
endif()

set(EGG_PEERS "" CACHE PATH "A prefix with libraries for egg-bench to compare with")

# egg_add_peer(name header libraries...) builds peers/<name>*.cpp if they are all found, under
# EGG_PEERS, <NAME>_ROOT or in the usual places.
function(egg_add_peer name header)
  if(egg_skips_cpu_peers)
    return()
  endif()
  string(TOUPPER ${name} upper)
  set(prefixes ${${upper}_ROOT} ${EGG_PEERS})
  list(TRANSFORM prefixes APPEND /include OUTPUT_VARIABLE include_folders)
  list(TRANSFORM prefixes APPEND /lib OUTPUT_VARIABLE library_folders)
  # Without the cache, so that a peer that was installed or removed since is noticed.
  find_path(include_of_${name} ${header} HINTS ${include_folders} NO_CACHE)
  string(REGEX REPLACE "/$" "" found ${include_of_${name}})
  set(libraries "")
  foreach(library IN LISTS ARGN)
    find_library(path_of_${library} ${library} HINTS ${library_folders} NO_CACHE)
    list(APPEND libraries ${path_of_${library}})
  endforeach()
  if("${found};${libraries}" MATCHES "NOTFOUND")
    message(STATUS "egg: no ${name} to compare with")
    return()
  endif()
  message(STATUS "egg: ${name} to compare with, from ${found}")
  file(GLOB sources peers/${name}*.cpp)
  target_sources(egg-bench PRIVATE ${sources})
  if(NOT found IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
    set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS -isystem${found})
  endif()
  set_property(SOURCE peers/peers.cpp APPEND PROPERTY COMPILE_DEFINITIONS EGG_HAS_${upper})
  target_link_libraries(egg-bench PRIVATE ${libraries})
endfunction()

egg_add_peer(onednn dnnl.hpp dnnl)
egg_add_peer(onnxruntime onnxruntime/core/session/onnxruntime_cxx_api.h onnxruntime)
if((EGG_PEERS OR ONEDNN_ROOT OR ONNXRUNTIME_ROOT) AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # conda-forge's need the newer C++ library beside them, which the loader finds and the linker not.
  target_link_options(egg-bench PRIVATE LINKER:--allow-shlib-undefined)
endif()
egg_add_peer(gemmlowp gemmlowp/public/gemmlowp.h)
# XNNPACK's arguments change from year to year. These are Debian 12's.
check_cxx_source_compiles("#include <xnnpack.h>
  static_assert(sizeof(xnn_setup_fully_connected_nc_qs8(0, 0, 0, 0, 0)) > 0); int main() {}"
  EGG_XNNPACK_FITS)
if(EGG_XNNPACK_FITS)
  egg_add_peer(xnnpack cpuinfo.h XNNPACK cpuinfo)
else()
  message(STATUS "egg: no xnnpack of 2022 to compare with")
  unset(EGG_XNNPACK_FITS CACHE)
endif()

if(EGG_CUDA)
  include(${PROJECT_SOURCE_DIR}/cmake/find_cublaslt.cmake)
endif()
if(egg_cublaslt)
  message(STATUS "egg: cuBLASLt to compare with")
  target_sources(egg-bench PRIVATE peers/cublaslt.cpp)
  target_compile_definitions(egg-bench PRIVATE EGG_HAS_CUBLASLT)
  target_link_libraries(egg-bench PRIVATE ${egg_cublaslt} CUDA::cudart_static)
elseif(EGG_CUDA)
  message(STATUS "egg: no cuBLASLt to compare with")
endif()

target_sources(egg-bench PRIVATE native.cpp)
set_source_files_properties(native.cpp PROPERTIES COMPILE_OPTIONS "${egg_native_flags}")

egg_add_program(egg-gpu-profile BRIEF SOURCES gpu_profile.cpp
  LIBRARIES egg::train egg::portable egg_built_gpus CLI11::CLI11)
