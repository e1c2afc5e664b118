# What both consumers build once they have egg. COMPONENT is egg, portable, train, gpt2, mpi or cuda.

set(examples ${CMAKE_CURRENT_LIST_DIR}/../../examples)

if(COMPONENT STREQUAL "egg")
  add_executable(consumer ${examples}/gemm.cpp)
else()
  add_executable(consumer ${examples}/${COMPONENT}.cpp)
endif()
if(NOT COMPONENT MATCHES "train|gpt2")
  # Hiding a package from CMake leaves its headers on the compiler's own path.
  target_include_directories(consumer PRIVATE ${CMAKE_CURRENT_LIST_DIR}/forbidden)
endif()
target_link_libraries(consumer PRIVATE egg::${COMPONENT})
if(COMPONENT MATCHES "^(egg|train)$")
  target_compile_options(consumer PRIVATE -march=native)
elseif(COMPONENT STREQUAL "mpi")
  target_link_libraries(consumer PRIVATE egg::portable)
elseif(COMPONENT STREQUAL "cuda")
  find_package(CUDAToolkit REQUIRED)
  target_link_libraries(consumer PRIVATE CUDA::cudart_static)
endif()
