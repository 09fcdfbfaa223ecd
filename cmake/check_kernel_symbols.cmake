# Fails if one of OBJECTS, the AVX kernels, defines a function with external linkage. The linker
# could choose that copy of an inline function for baseline code, which would crash on older CPUs.
list(FILTER OBJECTS INCLUDE REGEX "\\.cpp\\.o$")
execute_process(COMMAND ${NM} --demangle --defined-only --print-file-name ${OBJECTS}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]* [WT] [^\n]*\n" shared_functions "${symbols}")
if(shared_functions)
  message(FATAL_ERROR "Kernels define functions with external linkage:\n" ${shared_functions})
endif()
