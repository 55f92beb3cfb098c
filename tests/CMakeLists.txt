add_subdirectory(fakes)
add_subdirectory(fuzz)

add_library(test_support STATIC support/support.c support/trial.c ${PROJECT_SOURCE_DIR}/tools/common/json.c)
target_include_directories(test_support PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(test_support PUBLIC opdock opdock_sdk PkgConfig::CHECK PkgConfig::YAML m)

set(user_cache "$ENV{XDG_CACHE_HOME}")
if(NOT user_cache)
  set(user_cache $ENV{HOME}/.cache)
endif()
set(OPDOCK_TEST_CACHE ${user_cache}/opdock-dev/tests CACHE PATH "Where tests keep compiled kernels")
# PoCL would otherwise compile each kernel a second time, for its group size. The sanitizers of
# GCC 13 and before misread a dynamic TLS block that starts 16 bytes into a page, and crash.
set(environment XDG_CACHE_HOME=${OPDOCK_TEST_CACHE} POCL_WORK_GROUP_SPECIALIZATION=0
  ASAN_OPTIONS=allocator_may_return_null=1:intercept_tls_get_addr=0
  LSAN_OPTIONS=print_suppressions=0:suppressions=${CMAKE_CURRENT_SOURCE_DIR}/support/opencl.supp)

# Exit status 77 means that the device is not there, and shows as a skip.
function(add_suite name program)
  add_test(NAME ${name} COMMAND ${program} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3600
    ENVIRONMENT "${environment}")
endfunction()

add_custom_target(threads_tests) # those that also run under TSan
function(add_program path)
  string(REPLACE / _ name ${path})
  add_executable(${name}_test ${path}_test.c)
  target_link_libraries(${name}_test PRIVATE test_support)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  if(name MATCHES threads)
    add_dependencies(threads_tests ${name}_test)
  endif()
endfunction()

# These run once on each device. The other programs in core/, sdk/ and tools/ run once.
set(per_device ops/attention ops/contract ops/scale ops/selection ops/serving ops/serving_random
  core/fallback core/steps plugins/driver)
file(GLOB once CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  core/*_test.c sdk/*_test.c tools/*_test.c plugins/amx_test.c plugins/cpu*_test.c)
list(TRANSFORM once REPLACE "_test.c$" "")
list(REMOVE_ITEM once ${per_device})

foreach(path IN LISTS once)
  string(REPLACE / _ name ${path})
  add_program(${path})
  add_suite(${path} ${name}_test)
endforeach()
target_compile_definitions(core_deployment_test PRIVATE CONFIGS="${PROJECT_SOURCE_DIR}/configs")
target_link_libraries(core_lifetime_test PRIVATE ${CMAKE_DL_LIBS})
# glibc counts the freed blocks in a thread's cache as in use.
set_property(TEST core/lifetime APPEND PROPERTY ENVIRONMENT GLIBC_TUNABLES=glibc.malloc.tcache_count=0)
add_dependencies(core_open_threads_test opdock_cpu fake_toy)
file(GLOB cpu_threads ${PROJECT_SOURCE_DIR}/plugins/cpu/threads/*.c)
target_sources(plugins_cpu_threads_test PRIVATE ${cpu_threads})
target_include_directories(plugins_cpu_threads_test PRIVATE ${PROJECT_SOURCE_DIR}/plugins/cpu)

foreach(plugin nvtx onednn)
  if(TARGET opdock_${plugin})
    add_program(plugins/${plugin})
    add_suite(plugins/${plugin} plugins_${plugin}_test)
  endif()
endforeach()

foreach(path IN LISTS per_device)
  string(REPLACE / _ name ${path})
  add_program(${path})
  foreach(device cpu cuda xpu)
    add_suite(${path}/${device} ${name}_test ${device})
  endforeach()
endforeach()

add_dependencies(core_comm_threads_test opdock_cpu fake_relay)

add_program(ops/decoder)
add_suite(ops/decoder ops_decoder_test)
add_program(ops/collective)
foreach(device cpu cuda)
  add_suite(ops/collective/${device} ops_collective_test ${device})
endforeach()

# These compile many kernels unless the cache has them, so they start first.
set_tests_properties(ops/contract/xpu ops/scale/xpu ops/serving_random/xpu PROPERTIES COST 1000)

if(TARGET opdock_xpu)
  foreach(name xpu xpu_driver xpu_host xpu_linear xpu_threads)
    add_program(plugins/${name})
    add_suite(plugins/${name} plugins_${name}_test xpu)
  endforeach()
  target_link_libraries(plugins_xpu_host_test PRIVATE PkgConfig::OPENCL)
  add_dependencies(plugins_xpu_threads_test opdock_xpu fake_xpu)
endif()

if(OPDOCK_HAS_CUDA)
  include(plugins/cuda.cmake)
  include(plugins/cuda_collectives.cmake)
endif()

if(TARGET ggml-opdock)
  include(hosts/ggml.cmake)
endif()

foreach(device cpu cuda xpu)
  add_suite(examples/${device} bash ${CMAKE_CURRENT_SOURCE_DIR}/examples_test.sh ${device}
    ${PROJECT_BINARY_DIR} "${OPDOCK_SANITIZE}")
endforeach()
add_suite(examples/guide bash ${CMAKE_CURRENT_SOURCE_DIR}/guide_test.sh ${PROJECT_BINARY_DIR}
  "${OPDOCK_SANITIZE}")
if(NOT OPDOCK_SANITIZE)
  add_suite(cuda_architectures ${CMAKE_COMMAND} -P
    ${CMAKE_CURRENT_SOURCE_DIR}/cuda_architectures_test.cmake)
  add_suite(abi bash ${CMAKE_CURRENT_SOURCE_DIR}/abi/abi_test.sh ${PROJECT_BINARY_DIR})
endif()
