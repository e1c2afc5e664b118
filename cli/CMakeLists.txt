# A cross build borrows the host's fmt, whose compiled library it cannot link.
if(CMAKE_CROSSCOMPILING)
  set(fmt_target fmt::fmt-header-only)
else()
  set(fmt_target fmt::fmt)
endif()

egg_add_program(egg SOURCES *.cpp LIBRARIES egg::train egg_portable CLI11::CLI11 ${fmt_target})
