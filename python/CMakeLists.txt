# The Python package. In a wheel, the whole installed tree lies inside it.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND AND SKBUILD)
  message(FATAL_ERROR "opdock: the module needs the headers of Python 3.11 or later")
elseif(NOT Python_FOUND)
  message(STATUS "opdock: no headers of Python 3.11 or later, so the module is left out")
  return()
endif()

# Sets `variable` to the include folder that has `header` with the word `sign` in it, and looks first
# in a Python package.
function(find_header variable package header sign)
  execute_process(OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET COMMAND
    ${Python_EXECUTABLE} -c "import importlib.util as u; print(*u.find_spec('${package}').submodule_search_locations)")
  find_path(${variable} ${header} HINTS ${folder}/include)
  if(${variable})
    file(STRINGS ${${variable}}/${header} new_enough REGEX ${sign})
  endif()
  if(NOT new_enough)
    unset(${variable} CACHE)
  endif()
endfunction()

# On PyPI, DLPack's header comes with its maintainers' package apache-tvm-ffi.
find_header(DLPACK_INCLUDE_DIR tvm_ffi dlpack/dlpack.h dltensor_from_py_object_no_sync)
find_header(XLA_INCLUDE_DIR jaxlib xla/ffi/api/c_api.h state_type_id)
if(NOT DLPACK_INCLUDE_DIR OR NOT XLA_INCLUDE_DIR)
  set(severity STATUS)
  if(SKBUILD)
    set(severity FATAL_ERROR)
  endif()
  message(${severity} "opdock: the module needs the headers of DLPack 1.2 and jaxlib 0.10, or later: "
    "pip install apache-tvm-ffi jaxlib")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/opdock)
set(signatures ${PROJECT_BINARY_DIR}/ops/ops.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS write_stubs.py opdock/_signatures.py)
file(MAKE_DIRECTORY ${package})
file(COPY_FILE ${signatures} ${package}/ops.json)
execute_process(COMMAND_ERROR_IS_FATAL ANY OUTPUT_FILE ${package}/_ops.pyi
  COMMAND ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/write_stubs.py ${signatures})

add_library(opdock_python MODULE
  src/call.c src/case.c src/comm.c src/direct.c src/empty.c src/engine.c src/export.c src/library.c
  src/module.c src/ndarray.c src/op.c src/operand.c src/packed.c src/plan.c src/scratch.c
  src/signature.c src/tensor.c src/threads.c src/torch.c src/value.c src/xla_calls.c
  src/xla_handler.c)
set_target_properties(opdock_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
  LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
target_compile_definitions(opdock_python PRIVATE Py_LIMITED_API=0x030B0000)
# Python's tables of slots hold functions as void pointers.
target_compile_options(opdock_python PRIVATE -Wno-pedantic)
target_include_directories(opdock_python SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR} ${XLA_INCLUDE_DIR})
target_link_libraries(opdock_python PRIVATE opdock Python::Module)

if(SKBUILD)
  install(TARGETS opdock_python LIBRARY DESTINATION .)
  install(FILES ${package}/ops.json ${package}/_ops.pyi DESTINATION .)
  return()
endif()

# So that the build tree runs in place, with build/python on $PYTHONPATH.
file(GLOB sources CONFIGURE_DEPENDS opdock/*.py opdock/*.pyi)
foreach(source IN LISTS sources ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/opdock/torch
    ${CMAKE_CURRENT_SOURCE_DIR}/opdock/transformers ${PROJECT_BINARY_DIR}/bin ${PROJECT_SOURCE_DIR}/core/include)
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
