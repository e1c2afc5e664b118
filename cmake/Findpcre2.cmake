# Finds PCRE2's 8-bit library as egg::pcre2. Debian and Ubuntu ship no CMake package for it.

find_path(pcre2_INCLUDE_DIR pcre2.h)
find_library(pcre2_LIBRARY pcre2-8)
mark_as_advanced(pcre2_INCLUDE_DIR pcre2_LIBRARY)

if(pcre2_INCLUDE_DIR)
  file(STRINGS "${pcre2_INCLUDE_DIR}/pcre2.h" pcre2_VERSION REGEX "^#define PCRE2_(MAJOR|MINOR) ")
  string(REGEX MATCHALL " [0-9]+" pcre2_VERSION "${pcre2_VERSION}")
  list(TRANSFORM pcre2_VERSION STRIP)
  list(JOIN pcre2_VERSION . pcre2_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(pcre2
  REQUIRED_VARS pcre2_LIBRARY pcre2_INCLUDE_DIR VERSION_VAR pcre2_VERSION)

if(pcre2_FOUND AND NOT TARGET egg::pcre2)
  add_library(egg::pcre2 UNKNOWN IMPORTED GLOBAL)
  set_target_properties(egg::pcre2 PROPERTIES
    IMPORTED_LOCATION "${pcre2_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${pcre2_INCLUDE_DIR}")
endif()
