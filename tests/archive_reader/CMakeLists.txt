cmake_minimum_required(VERSION 3.25)
project(archive_reader LANGUAGES CXX)

find_package(featpress REQUIRED)
add_executable(archive_reader main.cpp)
target_link_libraries(archive_reader PRIVATE featpress::featpress)
