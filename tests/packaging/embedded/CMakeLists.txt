cmake_minimum_required(VERSION 3.22)
project(embedded_consumer LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(egg GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
FetchContent_MakeAvailable(egg)

get_property(folders DIRECTORY ${egg_SOURCE_DIR} PROPERTY SUBDIRECTORIES)
list(FILTER folders EXCLUDE REGEX "/gpu$")
if(folders)
  message(FATAL_ERROR "An embedded egg must add nothing but its libraries, yet added ${folders}")
endif()

include(../consumer.cmake)
