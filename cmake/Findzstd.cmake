# Finds libzstd as egg::zstd. Ubuntu 22.04 ships no CMake package for it, and the packages of
# other systems disagree on the target's name.

find_path(zstd_INCLUDE_DIR zstd.h)
find_library(zstd_LIBRARY zstd)
mark_as_advanced(zstd_INCLUDE_DIR zstd_LIBRARY)

if(zstd_INCLUDE_DIR)
  file(STRINGS "${zstd_INCLUDE_DIR}/zstd.h" zstd_VERSION
    REGEX "^#define ZSTD_VERSION_(MAJOR|MINOR|RELEASE) ")
  string(REGEX MATCHALL "[0-9]+" zstd_VERSION "${zstd_VERSION}")
  list(JOIN zstd_VERSION . zstd_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(zstd
  REQUIRED_VARS zstd_LIBRARY zstd_INCLUDE_DIR VERSION_VAR zstd_VERSION)

if(zstd_FOUND AND NOT TARGET egg::zstd)
  add_library(egg::zstd UNKNOWN IMPORTED)
  set_target_properties(egg::zstd PROPERTIES
    IMPORTED_LOCATION "${zstd_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${zstd_INCLUDE_DIR}")
endif()
