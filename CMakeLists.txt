cmake_minimum_required(VERSION 3.25)
project(
  berth
  VERSION 0.1.0
  DESCRIPTION "A memory manager for tensor runtimes"
  LANGUAGES CXX)

option(BERTH_BUILD_COMMAND "Build the berth command" ${PROJECT_IS_TOP_LEVEL})
option(BERTH_INSTALL "Have rules to install and to pack Berth" ${PROJECT_IS_TOP_LEVEL})
option(BERTH_BUILD_PYTHON "Build the Python module; pip sets this" OFF)
option(BERTH_BUILD_TESTS "Build the tests and the examples" OFF)
option(BERTH_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(BERTH_BUILD_FUZZERS "Build the fuzz targets; linking them needs Clang" OFF)
option(BERTH_WARNINGS_AS_ERRORS "Fail the build on any warning" OFF)
option(BERTH_SCHEDULING_POINTS "Let the tests of races stop a thread at each atomic; it is slower" OFF)
set(BERTH_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/target_defaults.cmake)

if(SKBUILD)
  include(cmake/missing_headers.cmake)
endif()

find_package(Threads REQUIRED)
find_package(Boost 1.74 REQUIRED CONFIG)

# One library; each folder adds its own sources and public headers.
add_library(berth)
add_library(berth::berth ALIAS berth)
berth_target_defaults(berth)
set_target_properties(berth PROPERTIES POSITION_INDEPENDENT_CODE ON VERSION ${PROJECT_VERSION}
                                       SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(berth PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_definitions(berth PRIVATE BERTH_BUILDING_LIBRARY)
# Fields that were just written one by one must not be read back as a vector: the load stalls.
set(no_store_stalls -fno-tree-slp-vectorize)
target_compile_options(berth PRIVATE ${no_store_stalls} $<$<CXX_COMPILER_ID:GNU>:-fno-semantic-interposition>)
target_link_libraries(berth PRIVATE Threads::Threads $<BUILD_INTERFACE:Boost::headers>)
# The C compiler, linking a C program, does not bring the C++ runtime that a static Berth needs.
set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER cxx_runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
if(NOT BUILD_SHARED_LIBS)
  foreach(library ${cxx_runtime})
    target_link_libraries(berth INTERFACE $<$<LINK_LANGUAGE:C>:${library}>)
  endforeach()
endif()
if(BERTH_SCHEDULING_POINTS)
  target_compile_definitions(berth PUBLIC BERTH_SCHEDULING_POINTS)
endif()
add_subdirectory(core)
add_subdirectory(backends)
add_subdirectory(policies)
add_subdirectory(api)

if(BERTH_BUILD_COMMAND OR BERTH_BUILD_PYTHON OR BERTH_BUILD_TESTS OR BERTH_BUILD_BENCHMARKS OR BERTH_BUILD_FUZZERS)
  add_subdirectory(bench)
endif()
if(BERTH_BUILD_COMMAND OR BERTH_BUILD_PYTHON OR BERTH_BUILD_TESTS)
  add_subdirectory(tools)
endif()
if(BERTH_BUILD_PYTHON)
  add_subdirectory(tools/python)
endif()
if(BERTH_BUILD_TESTS)
  enable_testing()
  enable_language(C)
  include(cmake/cuda_toolkit.cmake)
  include(cmake/runtimes.cmake)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
if(BERTH_BUILD_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()

if(BERTH_INSTALL)
  include(cmake/install.cmake)
endif()
