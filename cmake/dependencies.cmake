# Finds what the chosen parts of egg need, and prints what it found.

include(${CMAKE_CURRENT_LIST_DIR}/versions.cmake)
list(PREPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})

# A macro, so that the package's variables reach the caller. Further arguments go to find_package.
macro(egg_find package user required)
  find_package(${package} ${egg_${package}_oldest} QUIET ${ARGN})
  if(${package}_FOUND)
    message(STATUS "egg: ${package} ${${package}_VERSION}")
  elseif(${required})
    message(FATAL_ERROR "${user} needs ${package} ${egg_${package}_oldest} or newer: install it, "
      "or add its prefix to CMAKE_PREFIX_PATH")
  else()
    message(STATUS "egg: no ${package} ${egg_${package}_oldest} or newer, so no ${user}")
  endif()
endmacro()

include(${CMAKE_CURRENT_LIST_DIR}/find_xsimd.cmake)
if(NOT egg_xsimd_usable)
  message(STATUS "egg: no xsimd ${egg_xsimd_oldest} to ${egg_xsimd_newest_major} is installed, "
    "so ${egg_xsimd_pinned} is downloaded")
  include(FetchContent)
  if(POLICY CMP0135)
    cmake_policy(SET CMP0135 NEW)
  endif()
  # `include` holds no CMake project. xsimd's own would clash with the target of an installed copy
  # that was too old, and would add its install rules to egg's.
  FetchContent_Declare(xsimd
    URL https://github.com/xtensor-stack/xsimd/archive/${egg_xsimd_pinned}.tar.gz
    URL_HASH SHA256=${egg_xsimd_pinned_sha256}
    SOURCE_SUBDIR include)
  FetchContent_MakeAvailable(xsimd)
  set(egg_xsimd_include ${xsimd_SOURCE_DIR}/include)
elseif(xsimd_VERSION)
  message(STATUS "egg: xsimd ${xsimd_VERSION}")
else()
  message(STATUS "egg: xsimd from the enclosing project")
endif()

if(EGG_OPENMP)
  find_package(OpenMP QUIET COMPONENTS CXX)
endif()
if(EGG_OPENMP AND OpenMP_CXX_FOUND)
  message(STATUS "egg: OpenMP ${OpenMP_CXX_VERSION}")
else()
  message(STATUS "egg: no OpenMP, so one thread")
endif()

# The host's MPI is of no use to a cross build.
if(EGG_MPI AND NOT CMAKE_CROSSCOMPILING)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI ${egg_MPI_oldest} QUIET COMPONENTS CXX)
  find_package(Threads QUIET)
endif()
if(EGG_MPI AND MPI_CXX_FOUND)
  message(STATUS "egg: MPI ${MPI_CXX_VERSION}, started by ${MPIEXEC_EXECUTABLE}")
else()
  message(STATUS "egg: no MPI, so one process")
endif()

egg_find(zstd egg::train egg_builds_programs)
egg_find(nlohmann_json egg::train egg_builds_programs)
if(EXISTS "${egg_pcre2_archive}")
  # python/requirements.cmake has found pip's, so the system's packages are not searched.
  include(${CMAKE_CURRENT_LIST_DIR}/Findpcre2.cmake)
elseif(EGG_BUILD_PYTHON)
  egg_find(pcre2 EGG_BUILD_PYTHON TRUE)
else()
  egg_find(pcre2 egg::llm egg_builds_programs)
endif()
egg_find(utf8proc "NFC in egg::llm" FALSE)
if(egg_builds_programs)
  egg_find(CLI11 "EGG_BUILD_PROGRAM or EGG_BUILD_BENCHMARKS" TRUE)
endif()
if(EGG_BUILD_PROGRAM)
  egg_find(fmt EGG_BUILD_PROGRAM TRUE)
  egg_find(tomlplusplus EGG_BUILD_PROGRAM TRUE)
endif()
if(EGG_BUILD_BENCHMARKS)
  egg_find(benchmark EGG_BUILD_BENCHMARKS TRUE)
endif()
if(EGG_BUILD_TESTS)
  egg_find(doctest EGG_BUILD_TESTS TRUE)
endif()
# For the GPU executor, which a cross build leaves out.
if(EGG_BUILD_TESTS AND NOT CMAKE_CROSSCOMPILING)
  egg_find(Boost EGG_BUILD_TESTS TRUE CONFIG COMPONENTS context)
endif()
