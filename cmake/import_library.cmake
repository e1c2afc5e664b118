# What egg's find modules share.

include(FindPackageHandleStandardArgs)

# Finds the package `name` as the target egg::name. Its version is in the macros of its header whose
# names match `version_macros`. Further arguments are the target's definitions.
macro(egg_import_library name header library version_macros)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${library})
  mark_as_advanced(${name}_INCLUDE_DIR ${name}_LIBRARY)

  if(${name}_INCLUDE_DIR)
    file(STRINGS "${${name}_INCLUDE_DIR}/${header}" ${name}_VERSION
      REGEX "^#define ${version_macros} ")
    string(REGEX MATCHALL " [0-9]+" ${name}_VERSION "${${name}_VERSION}")
    list(TRANSFORM ${name}_VERSION STRIP)
    list(JOIN ${name}_VERSION . ${name}_VERSION)
  endif()

  find_package_handle_standard_args(${name}
    REQUIRED_VARS ${name}_LIBRARY ${name}_INCLUDE_DIR VERSION_VAR ${name}_VERSION)

  if(${name}_FOUND AND NOT TARGET egg::${name})
    add_library(egg::${name} UNKNOWN IMPORTED GLOBAL)
    set_target_properties(egg::${name} PROPERTIES
      IMPORTED_LOCATION "${${name}_LIBRARY}" INTERFACE_INCLUDE_DIRECTORIES "${${name}_INCLUDE_DIR}"
      INTERFACE_COMPILE_DEFINITIONS "${ARGN}")
  endif()
endmacro()
