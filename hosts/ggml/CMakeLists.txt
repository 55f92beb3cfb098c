# ggml installs no header for backends, so this is built against the sources of the user's own.
find_path(ggml_sources ggml-backend-impl.h NO_CACHE NO_DEFAULT_PATH
  PATHS ${OPDOCK_GGML_SOURCE} PATH_SUFFIXES ggml/src src)
if(NOT ggml_sources)
  message(FATAL_ERROR "opdock: ${OPDOCK_GGML_SOURCE} has no sources of llama.cpp or ggml")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml_sources}/../CMakeLists.txt)
file(STRINGS ${ggml_sources}/../CMakeLists.txt ggml_version
  REGEX "^set\\(GGML_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" ggml_version "${ggml_version}")
list(JOIN ggml_version . ggml_version)
if(NOT ggml_version MATCHES "^1\\.")
  message(FATAL_ERROR "opdock: the backend is for ggml 1, and this is ggml ${ggml_version}")
endif()

add_library(ggml-opdock MODULE
  blocks.c buffer.c calls.c device.c fallback.c fusions.c layout.c nodes.c operands.c plan.c projections.c
  registry.c rope.c stream.c weights.c)
add_dependencies(ggml-opdock opdock)
target_include_directories(ggml-opdock SYSTEM PRIVATE ${ggml_sources} ${ggml_sources}/../include)
target_compile_definitions(ggml-opdock PRIVATE
  BUILT_FOR_GGML="${ggml_version}" OPDOCK_SONAME="$<TARGET_SONAME_FILE_NAME:opdock>")
target_link_libraries(ggml-opdock PRIVATE opdock::headers Threads::Threads m ${CMAKE_DL_LIBS})
# ggml's functions are the program's, and libopdock is looked for beside this library first.
target_link_options(ggml-opdock PRIVATE LINKER:-z,undefs,-z,lazy)
set_target_properties(ggml-opdock PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS ggml-opdock LIBRARY DESTINATION lib)
