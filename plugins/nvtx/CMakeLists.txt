opdock_add_plugin(nvtx VENDOR opdock SOURCES plugin.c)
target_include_directories(opdock_nvtx SYSTEM PRIVATE ${OPDOCK_NVTX_INCLUDE})
target_link_libraries(opdock_nvtx PRIVATE ${CMAKE_DL_LIBS})
