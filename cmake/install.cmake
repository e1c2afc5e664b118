# `cmake --install`, and the CPack archive of the same files.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(egg_package_dir ${CMAKE_INSTALL_DATADIR}/cmake/egg)

install(DIRECTORY include/egg TYPE INCLUDE)
install(DIRECTORY portable DESTINATION ${egg_package_dir})
install(TARGETS egg_egg EXPORT egg-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT egg-targets NAMESPACE egg:: DESTINATION ${egg_package_dir})
if(TARGET egg_train)
  install(TARGETS egg_train EXPORT egg-train-targets)
  install(EXPORT egg-train-targets NAMESPACE egg:: DESTINATION ${egg_package_dir})
endif()
set(egg_gpu_backends "")
foreach(name cuda hip vulkan metal)
  if(TARGET egg_${name})
    list(APPEND egg_gpu_backends ${name})
    set_target_properties(egg_${name} PROPERTIES EXPORT_NAME ${name})
    install(TARGETS egg_${name} EXPORT egg-${name}-targets)
    install(EXPORT egg-${name}-targets NAMESPACE egg:: DESTINATION ${egg_package_dir})
  endif()
endforeach()
if(egg_gpu_backends)
  set_target_properties(egg_gpu PROPERTIES EXPORT_NAME gpu_host EXCLUDE_FROM_ALL OFF)
  install(TARGETS egg_gpu EXPORT egg-gpu-targets)
  install(EXPORT egg-gpu-targets NAMESPACE egg:: DESTINATION ${egg_package_dir})
endif()
if(TARGET egg_hip_module)
  install(FILES ${PROJECT_BINARY_DIR}/libegg-hip.so TYPE LIB)
endif()
if(EGG_BUILD_PROGRAM)
  install(TARGETS egg)
  if(TARGET egg_hip_module)
    set_target_properties(egg PROPERTIES INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
  endif()
endif()
install(FILES README.md LICENSE TYPE DOC OPTIONAL)
install(DIRECTORY docs TYPE DOC)

# A machine that had to download xsimd has none for the installed package to find either.
if(NOT egg_xsimd_usable)
  set(egg_xsimd_dir ${CMAKE_INSTALL_INCLUDEDIR}/egg-xsimd)
  install(DIRECTORY ${xsimd_SOURCE_DIR}/include/xsimd DESTINATION ${egg_xsimd_dir})
  install(FILES ${xsimd_SOURCE_DIR}/LICENSE DESTINATION ${egg_xsimd_dir})
  target_include_directories(egg_egg INTERFACE $<INSTALL_INTERFACE:${egg_xsimd_dir}>)
endif()

configure_file(cmake/egg-config.cmake.in package/egg-config.cmake @ONLY)
# The public API keeps compiling in every later release.
write_basic_package_version_file(package/egg-config-version.cmake
  COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES
  ${PROJECT_BINARY_DIR}/package/egg-config.cmake
  ${PROJECT_BINARY_DIR}/package/egg-config-version.cmake
  cmake/Findpcre2.cmake cmake/Findutf8proc.cmake cmake/Findzstd.cmake
  cmake/find_xsimd.cmake cmake/import_library.cmake cmake/versions.cmake
  DESTINATION ${egg_package_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
