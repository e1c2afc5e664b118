# Finds utf8proc as egg::utf8proc, which also tells egg's headers to use it. Debian ships no CMake
# package for it.

find_path(utf8proc_INCLUDE_DIR utf8proc.h)
find_library(utf8proc_LIBRARY utf8proc)
mark_as_advanced(utf8proc_INCLUDE_DIR utf8proc_LIBRARY)

if(utf8proc_INCLUDE_DIR)
  file(STRINGS "${utf8proc_INCLUDE_DIR}/utf8proc.h" utf8proc_VERSION
    REGEX "^#define UTF8PROC_VERSION_(MAJOR|MINOR) ")
  string(REGEX MATCHALL " [0-9]+" utf8proc_VERSION "${utf8proc_VERSION}")
  list(TRANSFORM utf8proc_VERSION STRIP)
  list(JOIN utf8proc_VERSION . utf8proc_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(utf8proc
  REQUIRED_VARS utf8proc_LIBRARY utf8proc_INCLUDE_DIR VERSION_VAR utf8proc_VERSION)

if(utf8proc_FOUND AND NOT TARGET egg::utf8proc)
  add_library(egg::utf8proc UNKNOWN IMPORTED GLOBAL)
  set_target_properties(egg::utf8proc PROPERTIES
    IMPORTED_LOCATION "${utf8proc_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${utf8proc_INCLUDE_DIR}"
    INTERFACE_COMPILE_DEFINITIONS EGG_WITH_UTF8PROC)
endif()
