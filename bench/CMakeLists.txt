egg_add_program(egg-bench NATIVE SOURCES *.cpp
  LIBRARIES egg::train egg_portable benchmark::benchmark)
