# Finds libzstd as egg::zstd. Ubuntu 22.04 ships no CMake package for it, and the packages of
# other systems disagree on the target's name.

include("${CMAKE_CURRENT_LIST_DIR}/import_library.cmake")
egg_import_library(zstd zstd.h zstd "ZSTD_VERSION_(MAJOR|MINOR|RELEASE)")
