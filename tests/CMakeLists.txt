find_package(GTest 1.12 REQUIRED CONFIG)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(ZLIB REQUIRED)
include(GoogleTest)

add_library(berth_test_support STATIC support/fake_device.cpp)
berth_target_defaults(berth_test_support)
target_link_libraries(berth_test_support PUBLIC berth_bench GTest::gmock GTest::gtest_main Threads::Threads)
target_compile_definitions(berth_test_support PUBLIC BERTH_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

function(berth_add_test_program name)
  add_executable(${name}_tests ${ARGN})
  berth_target_defaults(${name}_tests)
  target_link_libraries(${name}_tests PRIVATE berth_test_support)
endfunction()

# berth_add_tests(NAME SOURCE...): one program, whose tests carry NAME as their label.
function(berth_add_tests name)
  berth_add_test_program(${name} ${ARGN})
  gtest_discover_tests(
    ${name}_tests NO_PRETTY_VALUES
    DISCOVERY_MODE PRE_TEST
    DISCOVERY_TIMEOUT 60
    PROPERTIES LABELS ${name} TIMEOUT 300)
endfunction()

berth_add_test_program(
  conformance
  conformance/blocks_test.cpp
  conformance/conformance.cpp
  conformance/handles_test.cpp
  conformance/misuse_test.cpp
  conformance/pressure_test.cpp
  conformance/workload_test.cpp)
# It has thousands of tests, and a process for each would take minutes under a sanitizer.
foreach(shard RANGE 7)
  add_test(NAME Conformance.Shard${shard} COMMAND conformance_tests --gtest_brief=1)
  set_tests_properties(Conformance.Shard${shard} PROPERTIES LABELS conformance TIMEOUT 900 ENVIRONMENT
                                                            "GTEST_TOTAL_SHARDS=8;GTEST_SHARD_INDEX=${shard}")
endforeach()

berth_add_tests(
  core
  core/forwarding_allocator_test.cpp
  core/ladder_test.cpp
  core/moves_test.cpp
  core/placement_guard_test.cpp
  core/process_test.cpp
  core/registry_test.cpp
  core/spec_test.cpp
  core/streams_test.cpp)
berth_add_tests(backends backends/backends_test.cpp)
berth_add_tests(policies policies/arena_test.cpp policies/caching_test.cpp policies/compacting_test.cpp
                policies/direct_test.cpp)
berth_add_tests(no_heap policies/no_heap_test.cpp)
berth_add_tests(bench bench/csv_reader_test.cpp bench/replay_test.cpp bench/snapshot_reader_test.cpp
                bench/torch_test.cpp)
target_link_libraries(bench_tests PRIVATE ZLIB::ZLIB)
berth_add_tests(reference bench/reference_test.cpp)
berth_add_tests(tools tools/command_test.cpp)
target_link_libraries(tools_tests PRIVATE berth_cli nlohmann_json::nlohmann_json)
berth_add_tests(project project/layers_test.cpp)

# The README's first command, on the built program.
add_test(NAME Readme.Compare COMMAND berth_command compare examples/traces/resnet50-infer.csv.gz
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
