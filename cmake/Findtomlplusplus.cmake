# Finds toml++ as egg::toml, to be used as headers only. Debian's own package would link a shared
# library, which a cross build and a copied program lack.

find_path(tomlplusplus_INCLUDE_DIR toml++/toml.h)
mark_as_advanced(tomlplusplus_INCLUDE_DIR)

if(tomlplusplus_INCLUDE_DIR)
  file(GLOB tomlplusplus_VERSION "${tomlplusplus_INCLUDE_DIR}/toml++/impl/version.h*")
  file(STRINGS "${tomlplusplus_VERSION}" tomlplusplus_VERSION REGEX "^#define TOML_LIB_")
  string(REGEX MATCHALL "[0-9]+" tomlplusplus_VERSION "${tomlplusplus_VERSION}")
  list(JOIN tomlplusplus_VERSION . tomlplusplus_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(tomlplusplus
  REQUIRED_VARS tomlplusplus_INCLUDE_DIR VERSION_VAR tomlplusplus_VERSION)

if(tomlplusplus_FOUND AND NOT TARGET egg::toml)
  add_library(egg::toml INTERFACE IMPORTED)
  set_target_properties(egg::toml PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${tomlplusplus_INCLUDE_DIR}")
endif()
