# The `fuzz` preset makes a program for each reader, and a test of a short run from a fixed seed. To
# fuzz for longer: build-fuzz/tests/fuzz/fuzz_NAME NEW_FOLDER tests/fuzz/seeds/NAME
# Other builds only compile them.
add_custom_target(fuzzers)
foreach(name case config manifest npy profile)
  add_library(fuzz_${name}_objects OBJECT ${name}.c)
  target_link_libraries(fuzz_${name}_objects PUBLIC opdock_engine)
  target_include_directories(fuzz_${name}_objects PRIVATE ${PROJECT_SOURCE_DIR}/tools)
  target_compile_definitions(fuzz_${name}_objects PRIVATE TOY="$<TARGET_FILE:fake_toy>")
  if(NOT OPDOCK_SANITIZE MATCHES fuzzer)
    continue()
  endif()
  add_executable(fuzz_${name})
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_${name}_objects opdock_engine opdock_ops)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzz_${name} fake_toy)
  add_dependencies(fuzzers fuzz_${name})
  file(GLOB seeds CONFIGURE_DEPENDS seeds/${name}/*)
  list(JOIN seeds , seeds)
  add_test(NAME fuzz/${name}
    COMMAND fuzz_${name} -seed=1 -runs=20000 -max_len=2048 -timeout=60 -seed_inputs=${seeds})
endforeach()

if(TARGET fuzz_npy)
  target_sources(fuzz_npy PRIVATE ${PROJECT_SOURCE_DIR}/tools/npy_read.c)
  target_link_options(fuzz_config PRIVATE LINKER:--wrap=recorder_open,--wrap=profiles_read)
endif()
