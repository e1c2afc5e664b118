# Sets egg_xsimd_usable to whether there is an `xsimd` target of a supported version, and if so
# egg_xsimd_include to its headers' folder.

if(TARGET xsimd AND NOT xsimd_VERSION)
  # The enclosing project has chosen its own copy, and two in one program would clash.
  set(egg_xsimd_usable ON)
else()
  # xsimd's version file accepts only its own major version, so it cannot be asked for a range.
  find_package(xsimd CONFIG QUIET)
  set(egg_xsimd_usable OFF)
  if(xsimd_FOUND AND xsimd_VERSION VERSION_GREATER_EQUAL egg_xsimd_oldest
     AND xsimd_VERSION_MAJOR LESS_EQUAL egg_xsimd_newest_major)
    set(egg_xsimd_usable ON)
  endif()
endif()

# The target itself cannot be linked: Debian 12's names xtl, which its package does not bring.
if(egg_xsimd_usable)
  get_target_property(egg_xsimd_include xsimd INTERFACE_INCLUDE_DIRECTORIES)
endif()
