# Compiles every kernel file once per instruction set and adds the objects to the library.
file(GLOB kernel_sources CONFIGURE_DEPENDS cpp/src/kernels/*.cpp)
list(FILTER kernel_sources EXCLUDE REGEX "/cpu_features\\.cpp$")
set(FEATPRESS_KERNEL_OPTIMIZATION -O3 CACHE STRING "The kernels' flag, in every build type")

function(featpress_add_kernels set)
  set(target featpress_kernels_${set})
  add_library(${target} OBJECT ${kernel_sources})
  featpress_configure(${target})
  target_include_directories(${target} SYSTEM PRIVATE ${FEATPRESS_XSIMD_INCLUDE})
  target_compile_definitions(${target} PRIVATE FEATPRESS_KERNEL_SET=${set} NDEBUG)
  # Optimised in Debug builds too: the linker could pick an out-of-line AVX copy of an inline
  # function for baseline code, which would crash an older CPU.
  target_compile_options(${target} PRIVATE ${FEATPRESS_KERNEL_OPTIMIZATION} -fno-exceptions ${ARGN})
  target_precompile_headers(${target} PRIVATE <xsimd/xsimd.hpp>)
  target_sources(featpress PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

featpress_add_kernels(baseline)

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" FEATPRESS_X86_64)
if(FEATPRESS_X86_64)
  # kernels/cpu_features.cpp must detect the feature of each flag; a unit test checks that.
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt)
  set(avx512_flags -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl -mavx512vnni)
  featpress_add_kernels(avx2 ${avx2_flags})
  # GCC 12 reports the deliberately undefined vectors in its own AVX-512 headers.
  featpress_add_kernels(avx512 ${avx2_flags} ${avx512_flags} -mprefer-vector-width=512
                        "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
endif()
