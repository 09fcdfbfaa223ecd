cmake_minimum_required(VERSION 3.25)
project(featpress_probe LANGUAGES CXX)

if(FEATPRESS_SOURCE)
  add_subdirectory(${FEATPRESS_SOURCE} featpress)
else()
  find_package(featpress REQUIRED)
endif()

add_executable(probe probe.cpp)
target_link_libraries(probe PRIVATE featpress::featpress)
target_compile_definitions(probe PRIVATE SIFT_MODEL="${featpress_MODEL_DIR}/opencv-sift-1.fpm")
