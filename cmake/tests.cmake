# The unit tests: one executable, and one CTest test per file in cpp/tests.
find_path(FEATPRESS_DOCTEST_INCLUDE doctest/doctest.h)
if(NOT FEATPRESS_DOCTEST_INCLUDE)
  FetchContent_Declare(doctest GIT_REPOSITORY https://github.com/doctest/doctest.git
                       GIT_TAG v2.4.12 GIT_SHALLOW ON SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(doctest)
  set(FEATPRESS_DOCTEST_INCLUDE ${doctest_SOURCE_DIR})
endif()

file(GLOB test_sources CONFIGURE_DEPENDS cpp/tests/test_*.cpp)
add_executable(featpress_tests cpp/tests/main.cpp ${test_sources})
featpress_configure(featpress_tests)
target_include_directories(featpress_tests SYSTEM PRIVATE ${FEATPRESS_DOCTEST_INCLUDE})
target_link_libraries(featpress_tests PRIVATE featpress)
# Both shorten compilation, which takes far longer than the tests do.
target_compile_options(featpress_tests PRIVATE -O1)
target_compile_definitions(featpress_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_precompile_headers(featpress_tests PRIVATE cpp/tests/testing.hpp)
set_source_files_properties(cpp/tests/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O0)

enable_testing()
foreach(source IN LISTS test_sources)
  cmake_path(GET source STEM name)
  add_test(NAME ${name} COMMAND featpress_tests --source-file=*/${name}.cpp)
  set_tests_properties(${name} PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endforeach()

if(FEATPRESS_X86_64)
  list(JOIN avx2_flags " " avx2_flag_text)
  list(JOIN avx512_flags " " avx512_flag_text)
  set_source_files_properties(cpp/tests/test_cpu_features.cpp PROPERTIES COMPILE_DEFINITIONS
    "FEATPRESS_AVX2_FLAGS=\"${avx2_flag_text}\";FEATPRESS_AVX512_FLAGS=\"${avx512_flag_text}\"")
  add_test(NAME kernel_symbols COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM}
           "-DOBJECTS=$<TARGET_OBJECTS:featpress_kernels_avx2>;$<TARGET_OBJECTS:featpress_kernels_avx512>"
           -P ${PROJECT_SOURCE_DIR}/cmake/check_kernel_symbols.cmake)
endif()
