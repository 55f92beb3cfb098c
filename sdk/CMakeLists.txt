add_library(opdock_sdk STATIC
  src/banks.c src/box.c src/box_cut.c src/box_stage.c src/layout.c src/nested.c src/panels.c
  src/picture.c src/tiling.c
  src/cache.c src/clock.c src/fork.c src/library.c
  src/attention.c src/collective.c src/linear.c src/lookup.c src/loop.c src/number.c
  src/pointwise_plan.c src/pointwise_class.c src/pointwise_shape.c
  src/decoder.c src/selection.c src/tables.c src/testing.c src/text.c)
add_library(opdock::sdk ALIAS opdock_sdk)
set_target_properties(opdock_sdk PROPERTIES EXPORT_NAME sdk)
target_include_directories(opdock_sdk PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(opdock_sdk PUBLIC opdock_headers m ${CMAKE_DL_LIBS})

install(TARGETS opdock_sdk EXPORT opdock ARCHIVE DESTINATION lib)
install(DIRECTORY include/ DESTINATION include)
