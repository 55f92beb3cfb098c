add_subdirectory(fakes)

add_library(test_support STATIC support/support.c support/trial.c ${PROJECT_SOURCE_DIR}/tools/json.c)
target_include_directories(test_support PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(test_support PUBLIC opdock opdock_sdk PkgConfig::CHECK PkgConfig::YAML m)

# Exit status 77 means that the device is not there, and shows as a skip.
function(add_suite name program)
  add_test(NAME ${name} COMMAND ${program} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900
    ENVIRONMENT ASAN_OPTIONS=allocator_may_return_null=1)
endfunction()

function(add_program path)
  string(REPLACE / _ name ${path})
  add_executable(${name}_test ${path}_test.c)
  target_link_libraries(${name}_test PRIVATE test_support)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

foreach(path
    core/call core/case core/config core/discovery core/loading core/overlap core/route
    sdk/box sdk/layout sdk/number sdk/picture sdk/pointwise sdk/text plugins/cpu tools/command tools/npy)
  string(REPLACE / _ name ${path})
  add_program(${path})
  add_suite(${path} ${name}_test)
endforeach()
target_compile_definitions(core_config_test PRIVATE CONFIGS="${PROJECT_SOURCE_DIR}/configs")

add_program(ops/contract)
add_program(ops/scale)
add_program(ops/selection)
foreach(device cpu cuda)
  add_suite(ops/contract/${device} ops_contract_test ${device})
  add_suite(ops/scale/${device} ops_scale_test ${device})
  add_suite(ops/selection/${device} ops_selection_test ${device})
endforeach()

if(OPDOCK_HAS_CUDA)
  add_program(plugins/cuda)
  target_link_libraries(plugins_cuda_test PRIVATE CUDA::cudart_static)
  add_suite(plugins/cuda plugins_cuda_test cuda)
endif()

foreach(device cpu cuda)
  add_suite(examples/${device} bash ${CMAKE_CURRENT_SOURCE_DIR}/examples_test.sh ${device}
    ${PROJECT_BINARY_DIR} "${OPDOCK_SANITIZE}")
endforeach()
