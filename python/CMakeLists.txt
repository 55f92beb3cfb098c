# The Python package. In a wheel, the whole installed tree lies inside it.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND AND SKBUILD)
  message(FATAL_ERROR "opdock: the module needs the headers of Python 3.11 or later")
elseif(NOT Python_FOUND)
  message(STATUS "opdock: no headers of Python 3.11 or later, so the module is left out")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/opdock)
add_library(opdock_python MODULE
  src/call.c src/comm.c src/direct.c src/empty.c src/engine.c src/export.c src/library.c
  src/module.c src/ndarray.c src/op.c src/operand.c src/scratch.c src/tensor.c src/threads.c
  src/torch.c src/value.c)
set_target_properties(opdock_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
  LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
target_compile_definitions(opdock_python PRIVATE Py_LIMITED_API=0x030B0000)
# Python's tables of slots hold functions as void pointers.
target_compile_options(opdock_python PRIVATE -Wno-pedantic)
target_link_libraries(opdock_python PRIVATE opdock Python::Module)

if(SKBUILD)
  install(TARGETS opdock_python LIBRARY DESTINATION .)
  return()
endif()

# So that the build tree runs in place, with build/python on $PYTHONPATH.
file(GLOB sources CONFIGURE_DEPENDS opdock/*.py opdock/*.pyi)
file(MAKE_DIRECTORY ${package})
foreach(source IN LISTS sources ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/opdock/torch
    ${PROJECT_BINARY_DIR}/bin ${PROJECT_SOURCE_DIR}/core/include)
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
