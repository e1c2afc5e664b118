file(GLOB examples CONFIGURE_DEPENDS *.cpp)
# They are built last, and train.cpp takes the longest, so it must not start at the very end.
list(REVERSE examples)
foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  if(name STREQUAL "portable")
    egg_add_program(egg-example-${name} BRIEF SOURCES ${source} LIBRARIES egg::portable)
  elseif(name STREQUAL "gpt2")
    # It needs a download, so only tests/gpt2/check builds and runs it.
    egg_add_program(egg-example-${name} BRIEF SOURCES ${source} LIBRARIES egg::gpt2)
    continue()
  elseif(name STREQUAL "cuda")
    if(NOT EGG_CUDA)
      continue()
    endif()
    find_package(CUDAToolkit REQUIRED)
    egg_add_program(egg-example-${name} BRIEF SOURCES ${source} LIBRARIES egg::cuda CUDA::cudart_static)
  elseif(name STREQUAL "mpi")
    if(NOT TARGET egg::mpi)
      continue()
    endif()
    egg_add_program(egg-example-${name} BRIEF SOURCES ${source} LIBRARIES egg::mpi egg::portable)
  elseif(name MATCHES "^(cart_pole|own_fitness|own_model|real_weights|train)$")
    # Each would compile all the kernels again, as the classifier does.
    egg_add_program(egg-example-${name} BRIEF SOURCES ${source} LIBRARIES egg::train egg::portable)
  else()
    egg_add_program(egg-example-${name} NATIVE BRIEF SOURCES ${source} LIBRARIES egg::train)
  endif()
  add_dependencies(egg-test-programs egg-example-${name})

  # Emptied first, since an example may refuse to overwrite what its last run wrote.
  set(scratch ${CMAKE_CURRENT_BINARY_DIR}/scratch/${name})
  add_test(NAME example.${name}
    COMMAND sh -c [[rm -rf "$0" && mkdir -p "$0" && cd "$0" && exec "$@"]]
      ${scratch} ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:egg-example-${name}>)
  set_tests_properties(example.${name} PROPERTIES SKIP_REGULAR_EXPRESSION "^Skipped: ")
endforeach()
