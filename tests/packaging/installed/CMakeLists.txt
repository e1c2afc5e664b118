cmake_minimum_required(VERSION 3.22)
project(installed_consumer LANGUAGES CXX)

find_package(egg 0.1 REQUIRED COMPONENTS ${COMPONENT})
if(COMPONENT STREQUAL "mpi")
  find_package(egg REQUIRED COMPONENTS portable)
endif()

include(../consumer.cmake)
