# Built with Berth's tests, or by itself against an installed Berth, as a user's project would be.
cmake_minimum_required(VERSION 3.25)
project(berth_examples LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(berth REQUIRED)
  enable_testing()
  include(../cmake/cuda_toolkit.cmake)
endif()

function(example_defaults name)
  if(NOT PROJECT_IS_TOP_LEVEL)
    berth_target_defaults(${name})
    set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
  endif()
  if(BERTH_SANITIZE)
    target_compile_options(${name} PRIVATE -O0) # They would take longer to optimise than to run.
  endif()
endfunction()

# add_example(NAME SOURCE [LIBRARY...])
function(add_example name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE berth::berth ${ARGN})
  example_defaults(${name})
  add_test(NAME Example.${name} COMMAND ${name})
endfunction()

find_package(OpenCL REQUIRED)
foreach(name larger_than_device opencl_network)
  add_example(${name} network/${name}.cpp OpenCL::OpenCL)
  target_compile_definitions(${name} PRIVATE CL_TARGET_OPENCL_VERSION=120)
endforeach()

if(BERTH_HAS_NVCC)
  berth_add_kernels(cuda_layer network/cuda_layer.cu)
  add_example(cuda_network network/cuda_network.cpp cuda_layer)
  set_tests_properties(Example.cuda_network PROPERTIES SKIP_RETURN_CODE 77)
endif()

if(BERTH_SANITIZE STREQUAL thread) # The rest start no thread.
  return()
endif()

# The README's example is compiled from the README itself, so the two cannot drift apart.
set(readme ${PROJECT_SOURCE_DIR}/../README.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${readme})
file(READ ${readme} text)
if(NOT text MATCHES "```cpp\n([^`]*)```")
  message(FATAL_ERROR "README.md has no C++ example")
endif()
set(example "${CMAKE_MATCH_1}")
file(CONFIGURE OUTPUT readme.cpp CONTENT "@example@" @ONLY)

add_example(readme ${PROJECT_BINARY_DIR}/readme.cpp)
add_example(c_api c_api.c)
foreach(name containers find_overrun first_fit_policy observer planned_arena quota_wrapper record static_buffer
             swap_default)
  add_example(${name} ${name}.cpp)
endforeach()
add_executable(firmware_network firmware/network.cpp firmware/desktop.cpp)
target_link_libraries(firmware_network PRIVATE berth::micro)
example_defaults(firmware_network)
add_test(NAME Example.firmware_network COMMAND firmware_network)
if(TARGET berth::command)
  add_test(NAME Example.compare_recording COMMAND berth::command compare run.csv)
  set_tests_properties(Example.record PROPERTIES FIXTURES_SETUP recording)
  set_tests_properties(Example.compare_recording PROPERTIES FIXTURES_REQUIRED recording)
endif()

add_subdirectory(plugins)
if(BERTH_RUNTIMES)
  add_subdirectory(runtimes)
endif()
