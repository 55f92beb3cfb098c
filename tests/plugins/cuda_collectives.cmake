# The tests of the cuda plugin's transports.
add_suite(plugins/multicast bash ${CMAKE_CURRENT_SOURCE_DIR}/plugins/multicast_test.sh
  ${CMAKE_CUDA_COMPILER} ${PROJECT_SOURCE_DIR})
