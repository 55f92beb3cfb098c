# Plugins for the tests, which write manifests for them.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

function(add_fake name source)
  add_library(fake_${name} MODULE ${source})
  set_target_properties(fake_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name})
  target_compile_definitions(fake_${name} PRIVATE FAULT="${name}" FAULT_${name})
  target_link_libraries(fake_${name} PRIVATE opdock_headers)
  add_custom_command(TARGET fake_${name} POST_BUILD
    COMMAND chmod o-w $<TARGET_FILE:fake_${name}> $<TARGET_FILE_DIR:fake_${name}>)
endfunction()

add_fake(toy toy.c)
add_fake(bad_disk bad_disk.c)
add_fake(relay relay.c)
add_fake(picky relay.c)
foreach(fault
    sound acme no_entry unresolved_symbol entry_fails entry_declines entry_gives_null
    other_major newer_minor older_minor zero_size wrong_name
    no_run twin_impls unknown_op bad_flag_default foreign_op no_infer bad_class
    no_allocate no_devices open_fails attach_declines
    bad_flag_try crashes_loading hangs_loading exits_loading
    aborts_counting aborts_opening aborts_ranking
    run_fails_silently wrong_value writes_past_end writes_between changes_input)
  add_fake(${fault} faulty.c)
endforeach()

add_library(fake_runtime SHARED release.c)
set_target_properties(fake_runtime PROPERTIES OUTPUT_NAME runtime)
target_compile_definitions(fake_runtime PRIVATE RUNTIME)
target_link_libraries(fake_runtime PRIVATE opdock_headers)
foreach(release 1 2)
  add_fake(release_${release} release.c)
  target_compile_definitions(fake_release_${release} PRIVATE RELEASE=${release})
  target_link_libraries(fake_release_${release} PRIVATE fake_runtime ${CMAKE_DL_LIBS})
  set_target_properties(fake_release_${release} PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
endforeach()

foreach(build witness impostor)
  add_fake(${build} witness.c)
  target_link_libraries(fake_${build} PRIVATE fake_runtime ${CMAKE_DL_LIBS})
  set_target_properties(fake_${build} PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../lib)
endforeach()

foreach(name maker carrier bare is_later renames overwrites infers_more infers_rarely usurps)
  add_fake(${name} carrier.c)
  target_link_libraries(fake_${name} PRIVATE opdock_sdk)
endforeach()

foreach(fault keeps_subnormals follows_the_host resets_the_mode loads_fast_math)
  add_fake(${fault} flushing.c)
  target_link_libraries(fake_${fault} PRIVATE m)
endforeach()

add_fake(stepwise stepwise.c)
add_fake(formats formats.c)
add_fake(overpacks formats.c)
foreach(name stepwise formats overpacks)
  target_link_libraries(fake_${name} PRIVATE opdock_sdk)
endforeach()

add_fake(least least.c)
target_link_libraries(fake_least PRIVATE opdock_ops)
target_include_directories(fake_least PRIVATE ${PROJECT_SOURCE_DIR}/ops ${PROJECT_BINARY_DIR}/ops)

add_fake(fussy fussy.c)
add_fake(track track.c)
target_link_libraries(fake_track PRIVATE opdock_sdk)
foreach(fault
    lawful exports_more exports_the_same links_opdock
    misaligns overlaps_buffers ignores_offset fails_silently loses_events has_no_model
    misplaces_class lists_no_cases
    is_wrong overruns_scratch trusts_scratch is_unsteady flag_spoils shares_a_buffer keeps_a_global
    crashes exits)
  add_fake(${fault} lawless.c)
  target_link_libraries(fake_${fault} PRIVATE opdock_sdk)
endforeach()
target_link_libraries(fake_links_opdock PRIVATE opdock)

if(TARGET opdock_nvtx)
  add_fake(profiler profiler.c)
  target_include_directories(fake_profiler SYSTEM PRIVATE ${OPDOCK_NVTX_INCLUDE})
endif()

if(OPDOCK_HAS_CUDA)
  add_fake(detour detour.c)
  target_link_libraries(fake_detour PRIVATE CUDA::cudart_static)
endif()

if(TARGET opdock_xpu)
  add_fake(xpu spy.c)
  target_sources(fake_xpu PRIVATE $<TARGET_OBJECTS:opdock_xpu>)
  target_link_libraries(fake_xpu PRIVATE opdock_sdk PkgConfig::OPENCL)
  foreach(function GetDeviceInfo CreateProgramWithSource CreateProgramWithBinary BuildProgram
      GetKernelWorkGroupInfo EnqueueNDRangeKernel)
    target_link_options(fake_xpu PRIVATE LINKER:--wrap=cl${function})
  endforeach()
endif()
