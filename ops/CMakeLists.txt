add_library(opdock_ops OBJECT
  builtin.c common/exact.c
  compare/define.c compare/reference.c
  lerp/define.c lerp/reference.c
  copy/define.c)
target_include_directories(opdock_ops PRIVATE .)
target_link_libraries(opdock_ops PUBLIC opdock_sdk m)
foreach(family compare lerp copy)
  opdock_embed_text(opdock_ops ${family}_cases ${family}/${family}.cases)
endforeach()

install(DIRECTORY include/ DESTINATION include)
