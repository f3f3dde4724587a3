# Built with Berth's tests, or by itself against an installed Berth, as a user's project would be.
cmake_minimum_required(VERSION 3.25)
project(berth_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(berth REQUIRED)
  enable_testing()
endif()

function(add_example name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE berth::berth)
  if(NOT PROJECT_IS_TOP_LEVEL)
    berth_target_defaults(${name})
  endif()
  add_test(NAME Example.${name} COMMAND ${name})
endfunction()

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
add_example(first_fit_policy first_fit_policy.cpp)
add_example(quota_wrapper quota_wrapper.cpp)
add_example(static_buffer static_buffer.cpp)
