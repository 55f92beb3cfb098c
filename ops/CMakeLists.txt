add_library(opdock_ops OBJECT
  builtin.c common/exact.c
  compare/define.c compare/reference.c
  lerp/define.c lerp/reference.c
  copy/define.c copy/reference.c
  selection/classes.c selection/define.c selection/fill.c selection/reference.c
  moe/define.c moe/reference.c
  attention/define.c attention/fill.c attention/reference.c
  collective/define.c collective/reference.c)
target_include_directories(opdock_ops PRIVATE .)
target_link_libraries(opdock_ops PUBLIC opdock_sdk m)
foreach(family compare lerp copy selection moe attention collective)
  opdock_embed_text(opdock_ops ${family}_cases ${family}/${family}.cases)
endforeach()

install(DIRECTORY include/ DESTINATION include)
