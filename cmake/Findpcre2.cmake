# Finds PCRE2's 8-bit library as egg::pcre2. Debian and Ubuntu ship no CMake package for it.

include("${CMAKE_CURRENT_LIST_DIR}/import_library.cmake")
egg_import_library(pcre2 pcre2.h pcre2-8 "PCRE2_(MAJOR|MINOR)")
