cmake_minimum_required(VERSION 3.22)
project(opdock_host_example LANGUAGES C)

find_package(opdock REQUIRED)

add_executable(host host.c)
target_link_libraries(host PRIVATE opdock::headers ${CMAKE_DL_LIBS})
