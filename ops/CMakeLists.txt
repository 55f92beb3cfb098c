# The one list that a new family of ops is entered in. Its folder has signature.c, define.c,
# FAMILY.cases and any other sources.
set(families compare lerp copy selection moe attention collective arithmetic norm weights linear
  lookup softmax rope sample experts qkv)

# What follows from the signatures is written now, since the SDK and every plugin include some of it.
set(build_cc ${CMAKE_C_COMPILER})
if(CMAKE_CROSSCOMPILING)
  find_program(OPDOCK_BUILD_CC cc REQUIRED NO_CMAKE_FIND_ROOT_PATH)
  set(build_cc ${OPDOCK_BUILD_CC})
endif()
list(TRANSFORM families APPEND /signature.c OUTPUT_VARIABLE signatures)
file(GLOB generator generate/*.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  ${signatures} ${generator} generate/generate.h common/signature.h)
set(generate ${CMAKE_CURRENT_BINARY_DIR}/generate_from_signatures)
execute_process(COMMAND_ERROR_IS_FATAL ANY WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMAND ${build_cc} -std=c11 -DOPDOCK_GENERATING -I. -I../core/include -o ${generate}
    ${generator} ${signatures})
foreach(path include/opdock/positions.h include/opdock/ops.h ops/op_names.h ops/ops.json)
  get_filename_component(name ${path} NAME)
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND ${generate} ${name} OUTPUT_VARIABLE text)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/${path} CONTENT "@text@" @ONLY)
endforeach()
install(DIRECTORY ${PROJECT_BINARY_DIR}/include/ DESTINATION include)

add_library(opdock_ops OBJECT common/activation.c common/builtin.c common/checks.c common/exact.c
  common/indices.c common/random.c common/steps.c)
target_include_directories(opdock_ops PRIVATE . ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(opdock_ops PUBLIC opdock_sdk m)
foreach(family IN LISTS families)
  file(GLOB sources CONFIGURE_DEPENDS ${family}/*.c)
  target_sources(opdock_ops PRIVATE ${sources})
  opdock_embed_text(opdock_ops ${family}_cases ${family}/${family}.cases)
endforeach()
