# cmake -DNM=program -DOBJECT=file -DVARIANT=name -P check_weak_symbols.cmake
#
# The linker keeps one copy of each weak function. If an object compiled with wide instructions
# offers one that baseline code also uses, the program may fault on an older processor.

execute_process(COMMAND ${NM} --defined-only ${OBJECT}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
if(NOT symbols MATCHES " [TtW] ")
  message(FATAL_ERROR "${NM} lists no function in ${OBJECT}")
endif()

string(REGEX MATCHALL " W [^\n]+" shared "${symbols}")
list(FILTER shared EXCLUDE REGEX "isa_${VARIANT}|xsimd_${VARIANT}")
if(shared)
  list(JOIN shared "\n" shared)
  message(FATAL_ERROR "The ${VARIANT} object shares these functions with baseline code. Mark them "
    "EGG_INLINE, move them into EGG_ISA_NAMESPACE, or stop calling them:\n${shared}")
endif()
