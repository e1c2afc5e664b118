# cmake -DSPIRV_CROSS=... -DNAME=... -P: NAME.spv becomes NAME.metal, and the same as a C++ string.

execute_process(
  COMMAND ${SPIRV_CROSS} ${NAME}.spv --msl --msl-version 20300 --msl-decoration-binding
    --msl-force-native-arrays
  OUTPUT_VARIABLE source COMMAND_ERROR_IS_FATAL ANY)
# Debian 12's spirv-cross casts an atomic behind a buffer address to the wrong address space.
string(REPLACE "(thread atomic_" "(device atomic_" source "${source}")
if(NOT source MATCHES "dispatch \\[\\[buffer\\(0\\)\\]\\], constant arguments& task \\[\\[buffer\\(1\\)")
  message(FATAL_ERROR "${NAME}: spirv-cross did not bind the arguments where gpu/metal/ sets them")
endif()
file(WRITE ${NAME}.metal "${source}")
file(WRITE ${NAME}.metal.inc "R\"msl(${source})msl\"\n")
