# egg::cuda and egg::hip. Each toolkit compiles one source, which holds the kernels and its own calls.
# They are run by hand: CMake 3.25 drops nvcc's C++20, and does not find Debian's HIP.

add_library(egg_gpu STATIC EXCLUDE_FROM_ALL host/direct.cpp host/gpu_device.cpp host/soundness.cpp)
target_include_directories(egg_gpu PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(egg_gpu PUBLIC egg::egg)
# It only records launches.
target_compile_options(egg_gpu PRIVATE $<$<CONFIG:Release>:-O1>)
set_target_properties(egg_gpu PROPERTIES POSITION_INDEPENDENT_CODE ON)

# What the program and the benchmarks link.
add_library(egg_built_gpus INTERFACE)
target_link_libraries(egg_built_gpus INTERFACE egg_gpu)

# egg_compile_kernels(output source compiler flags...)
function(egg_compile_kernels output source)
  add_custom_command(OUTPUT ${output}
    COMMAND ${ARGN} -std=c++20 -O3 -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include
      -MD -MF ${output}.d -o ${output} ${CMAKE_CURRENT_SOURCE_DIR}/${source}
    DEPENDS ${source} DEPFILE ${output}.d COMMENT "Compiling ${source}" VERBATIM)
endfunction()

if(EGG_CUDA)
  find_package(CUDAToolkit ${egg_CUDAToolkit_oldest} REQUIRED)
  set(architectures 75 80 86 89 90a)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    # A card runs the newest PTX that is not newer than itself, so sm_100 takes that of 90.
    list(APPEND architectures 90-virtual 120-virtual)
  endif()
  set(EGG_CUDA_ARCHITECTURES "" CACHE STRING "Such as 80;90a;120-virtual. Empty: all that suit the toolkit")
  if(EGG_CUDA_ARCHITECTURES)
    set(architectures ${EGG_CUDA_ARCHITECTURES})
  endif()
  message(STATUS "egg: CUDA ${CUDAToolkit_VERSION}, for ${architectures}")
  list(TRANSFORM architectures REPLACE "^(.*)-virtual$" "-gencode=arch=compute_\\1,code=compute_\\1")
  list(TRANSFORM architectures REPLACE "^([0-9]+[a-z]?)$" "-gencode=arch=compute_\\1,code=sm_\\1")
  set(strictness "")
  if(EGG_WARNINGS_AS_ERRORS)
    set(strictness --Werror=all-warnings -Xcompiler=-Wall,-Wextra,-Werror)
  endif()
  # nvcc would take the gcc on the PATH, which on a cluster is often too old.
  set(host "")
  if(CMAKE_CUDA_HOST_COMPILER)
    set(host -ccbin=${CMAKE_CUDA_HOST_COMPILER})
  elseif(DEFINED ENV{CUDAHOSTCXX})
    set(host -ccbin=$ENV{CUDAHOSTCXX})
  elseif(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    set(host -ccbin=${CMAKE_CXX_COMPILER})
  endif()
  egg_compile_kernels(${CMAKE_CURRENT_BINARY_DIR}/cuda_kernels.o cuda/kernels.cu
    ${CUDAToolkit_NVCC_EXECUTABLE} -c --expt-relaxed-constexpr -lineinfo -Xcompiler=-fPIC
    ${host} ${architectures} ${strictness})

  add_library(egg_cuda STATIC cuda/api.cpp ${CMAKE_CURRENT_BINARY_DIR}/cuda_kernels.o)
  add_library(egg::cuda ALIAS egg_cuda)
  # The static runtime looks for the driver only when it is first called.
  target_link_libraries(egg_cuda PUBLIC egg_gpu PRIVATE CUDA::cudart_static)
  set_target_properties(egg_cuda PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(egg_built_gpus INTERFACE egg_cuda)
  target_compile_definitions(egg_built_gpus INTERFACE EGG_WITH_CUDA)
else()
  message(STATUS "egg: EGG_CUDA is off")
endif()

if(EGG_HIP)
  find_program(EGG_HIPCC hipcc HINTS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES bin REQUIRED)
  set(EGG_HIP_ARCHITECTURES "" CACHE STRING "Empty: gfx90a;gfx1030")
  set(architectures gfx90a gfx1030)
  if(EGG_HIP_ARCHITECTURES)
    set(architectures ${EGG_HIP_ARCHITECTURES})
  endif()
  message(STATUS "egg: HIP, for ${architectures}")
  list(TRANSFORM architectures PREPEND --offload-arch=)
  set(strictness "")
  if(EGG_WARNINGS_AS_ERRORS)
    set(strictness -Wall -Wextra -Werror)
  endif()
  set(module ${PROJECT_BINARY_DIR}/libegg-hip.so)
  egg_compile_kernels(${module} hip/kernels.hip
    ${EGG_HIPCC} -shared -fPIC -fvisibility=hidden ${architectures} ${strictness})
  add_custom_target(egg_hip_module DEPENDS ${module})

  add_library(egg_hip STATIC hip/loader.cpp)
  add_library(egg::hip ALIAS egg_hip)
  add_dependencies(egg_hip egg_hip_module)
  target_link_libraries(egg_hip PUBLIC egg_gpu PRIVATE ${CMAKE_DL_LIBS})
  target_link_options(egg_hip INTERFACE LINKER:--enable-new-dtags,-rpath,${PROJECT_BINARY_DIR})
  set_target_properties(egg_hip PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(egg_built_gpus INTERFACE egg_hip)
  target_compile_definitions(egg_built_gpus INTERFACE EGG_WITH_HIP)
else()
  message(STATUS "egg: EGG_HIP is off")
endif()
