# Finds utf8proc as egg::utf8proc, which also tells egg's headers to use it. Debian ships no CMake
# package for it.

include("${CMAKE_CURRENT_LIST_DIR}/import_library.cmake")
egg_import_library(utf8proc utf8proc.h utf8proc "UTF8PROC_VERSION_(MAJOR|MINOR)" EGG_WITH_UTF8PROC)
