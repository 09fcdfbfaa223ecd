# A program that links an installed featpress, as any other project would.
cmake_minimum_required(VERSION 3.25)
project(featpress_example LANGUAGES CXX)

find_package(featpress REQUIRED)

add_executable(example example.cpp)
target_link_libraries(example PRIVATE featpress::featpress)
target_compile_definitions(example PRIVATE SIFT_MODEL="${featpress_MODEL_DIR}/opencv-sift-1.fpm")
