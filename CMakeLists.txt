cmake_minimum_required(VERSION 3.25)

file(STRINGS python/featpress/__init__.py version_line REGEX "^__version__")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)*" version "${version_line}")
project(featpress VERSION ${version} LANGUAGES CXX)

option(FEATPRESS_PYTHON "Build the Python extension" OFF)
option(FEATPRESS_TESTS "Build the unit tests, with doctest" OFF)
option(FEATPRESS_BENCHMARKS "Build the microbenchmarks, with Google Benchmark" OFF)
string(COMPARE EQUAL "${SKBUILD_STATE}" wheel is_wheel_build)
option(FEATPRESS_UNITY_BINDINGS "Compile the bindings in batches, for a faster clean build" ${is_wheel_build})
option(FEATPRESS_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(cmake/dependencies.cmake)

# Settings shared by everything compiled here; none of them reaches a consumer.
function(featpress_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PRIVATE cpp/include cpp/src)
  # Fused multiply-adds are written out, so that results do not depend on the optimiser.
  target_compile_options(${target} PRIVATE -Wall -Wextra -ffp-contract=off -fno-math-errno
                                           $<$<BOOL:${FEATPRESS_WERROR}>:-Werror>)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_EXTENSIONS OFF
                                             CXX_VISIBILITY_PRESET hidden)
endfunction()

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS cpp/src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/cpp/src/kernels/[^/]*$")
add_library(featpress STATIC ${core_sources} cpp/src/kernels/cpu_features.cpp)
add_library(featpress::featpress ALIAS featpress)
featpress_configure(featpress)
target_include_directories(featpress INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/include>)
target_link_libraries(featpress PRIVATE Threads::Threads)
target_precompile_headers(featpress PRIVATE <algorithm> <chrono> <cmath> <functional> <memory> <numeric>
                                            <span> <stdexcept> <string> <variant> <vector>)

set(featpress_MODEL_DIR ${PROJECT_SOURCE_DIR}/python/featpress/models CACHE INTERNAL "")

include(cmake/kernels.cmake)
include(cmake/install.cmake)

if(FEATPRESS_TESTS)
  include(cmake/tests.cmake)
endif()

if(FEATPRESS_BENCHMARKS)
  find_package(benchmark REQUIRED)
  add_executable(featpress_bench cpp/bench/microbenchmarks.cpp)
  featpress_configure(featpress_bench)
  target_link_libraries(featpress_bench PRIVATE featpress benchmark::benchmark)
endif()

if(FEATPRESS_PYTHON)
  find_package(Python 3.14 REQUIRED COMPONENTS Interpreter Development.Module)
  find_package(pybind11 3.1 CONFIG REQUIRED)
  file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
  pybind11_add_module(_core NO_EXTRAS ${binding_sources})
  featpress_configure(_core)
  target_compile_options(_core PRIVATE $<$<CONFIG:Release>:-O2>)
  target_link_libraries(_core PRIVATE featpress)
  if(FEATPRESS_UNITY_BINDINGS)
    set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)
  else()
    target_precompile_headers(_core PRIVATE <pybind11/numpy.h> <pybind11/pybind11.h> <pybind11/stl.h>)
  endif()
  install(TARGETS _core LIBRARY DESTINATION .)
endif()
