# Sets egg_cublaslt to a target for cuBLASLt, or to nothing. It takes the CUDA toolkit's, or else one
# under the prefixes in CUBLASLT_ROOT, such as that of NVIDIA's Python wheel.

include(CheckCXXSourceCompiles)
find_package(CUDAToolkit REQUIRED)

# egg_try_cublaslt(target) takes the target if a program builds with it.
function(egg_try_cublaslt target)
  if(egg_cublaslt OR NOT TARGET ${target})
    return()
  endif()
  string(MAKE_C_IDENTIFIER EGG_BUILDS_WITH_${target} builds)
  set(CMAKE_REQUIRED_LIBRARIES ${target} CUDA::cudart_static)
  set(CMAKE_REQUIRED_QUIET ON)
  check_cxx_source_compiles("#include <cublasLt.h>
    int main() { return cublasLtGetVersion() == 0; }" ${builds})
  if(${builds})
    set(egg_cublaslt ${target} PARENT_SCOPE)
  else()
    unset(${builds} CACHE)
  endif()
endfunction()

set(egg_cublaslt "")
egg_try_cublaslt(CUDA::cublasLt)

if(NOT egg_cublaslt)
  # The wheel's library has only its versioned name.
  find_library(EGG_CUBLASLT_LIBRARY libcublasLt.so.${CUDAToolkit_VERSION_MAJOR}
    HINTS ${CUBLASLT_ROOT} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
  if(EGG_CUBLASLT_LIBRARY)
    cmake_path(GET EGG_CUBLASLT_LIBRARY PARENT_PATH folder)
    add_library(egg::cublaslt SHARED IMPORTED)
    # Wheels share a folder with the runtime's headers, and the toolkit's own must come first.
    set_target_properties(egg::cublaslt PROPERTIES IMPORTED_LOCATION ${EGG_CUBLASLT_LIBRARY}
      INTERFACE_COMPILE_OPTIONS -idirafter${folder}/../include)
  endif()
  egg_try_cublaslt(egg::cublaslt)
endif()
