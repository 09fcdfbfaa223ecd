# Threads, and xsimd's headers: from the system or a Python environment (pip brings them inside
# pythran), and else downloaded.
find_package(Threads REQUIRED)
include(FetchContent)

find_package(Python QUIET COMPONENTS Interpreter)

function(featpress_validate_xsimd result directory)
  file(STRINGS ${directory}/xsimd/config/xsimd_config.hpp line REGEX "define XSIMD_VERSION_MAJOR")
  string(REGEX MATCH "[0-9]+" major "${line}")
  if(NOT major EQUAL 14)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_path(FEATPRESS_XSIMD_INCLUDE xsimd/xsimd.hpp HINTS ${Python_SITEARCH} PATH_SUFFIXES pythran
          VALIDATOR featpress_validate_xsimd)
if(NOT FEATPRESS_XSIMD_INCLUDE)
  FetchContent_Declare(xsimd GIT_REPOSITORY https://github.com/xtensor-stack/xsimd.git
                       GIT_TAG 14.1.0 GIT_SHALLOW ON SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(xsimd)
  set(FEATPRESS_XSIMD_INCLUDE ${xsimd_SOURCE_DIR}/include)
endif()
