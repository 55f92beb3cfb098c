# The program that test_ggml.py runs. It needs the build that scripts/llama makes beside the sources.
set(llama_bin ${OPDOCK_GGML_SOURCE}/../build/bin)
add_executable(llama_logits hosts/llama_logits.c)
set_target_properties(llama_logits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(llama_logits SYSTEM PRIVATE
  ${OPDOCK_GGML_SOURCE}/include ${OPDOCK_GGML_SOURCE}/ggml/include)
target_link_directories(llama_logits PRIVATE ${llama_bin})
target_link_libraries(llama_logits PRIVATE llama ggml ggml-base)
if(NOT EXISTS ${llama_bin}/libllama.so)
  set_target_properties(llama_logits PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
