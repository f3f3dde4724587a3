# Like a real driver it is optimised and has no sanitizer, which would make its kernels a hundred times slower.
function(berth_stand_in_defaults target)
  set(BERTH_SANITIZE "")
  berth_target_defaults(${target})
  target_compile_options(${target} PRIVATE -O2)
  target_include_directories(${target} PRIVATE $<TARGET_PROPERTY:berth,INTERFACE_INCLUDE_DIRECTORIES>)
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
endfunction()

# berth_add_stand_in(TARGET FOLDER SOURCE...): a libcuda.so.1 in that folder of the build.
function(berth_add_stand_in target folder)
  add_library(${target} SHARED ${ARGN} $<TARGET_OBJECTS:berth_stand_in_driver>)
  berth_stand_in_defaults(${target})
  target_link_options(${target} PRIVATE -Wl,--no-undefined -Wl,-Bsymbolic)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
endfunction()

add_library(
  berth_stand_in_driver OBJECT
  address_space.cpp
  captures.cpp
  context_calls.cpp
  controls.cpp
  copy_calls.cpp
  device_calls.cpp
  device_memory.cpp
  graph_calls.cpp
  kernel_calls.cpp
  machine.cpp
  memory_calls.cpp
  page_calls.cpp
  pool_calls.cpp
  ptx_interpreter.cpp
  ptx_parser.cpp
  refusals.cpp
  scheduler.cpp
  shared_file.cpp
  stream_calls.cpp
  ${PROJECT_SOURCE_DIR}/backends/support/address_ranges.cpp)
berth_stand_in_defaults(berth_stand_in_driver)
set_target_properties(berth_stand_in_driver PROPERTIES UNITY_BUILD_BATCH_SIZE 10)

# Tests find it through LD_LIBRARY_PATH, as they would a real driver.
berth_add_stand_in(berth_stand_in stand-in)
add_subdirectory(runtime)
