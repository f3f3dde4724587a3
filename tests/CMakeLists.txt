find_package(GTest 1.12 REQUIRED CONFIG)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(OpenCL REQUIRED)
include(GoogleTest)

# Parsing GoogleTest takes longer than most files that use it.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()

# The tests spend their time in the library, and would take longer to optimise than to run.
add_compile_options($<$<CONFIG:Release>:-O1>)
if(BERTH_SANITIZE)
  # So would the command's libraries for flags and for JSON, once they are instrumented.
  target_compile_options(berth_cli PRIVATE -O0)
  target_compile_options(berth_explain PRIVATE -O0)
  target_compile_options(berth_report PRIVATE -O0)
endif()

add_subdirectory(api/plugins)
add_subdirectory(cuda/stand_in)
add_library(berth_strict_layer SHARED opencl/strict_layer.cpp)
berth_target_defaults(berth_strict_layer)
target_include_directories(berth_strict_layer SYSTEM PRIVATE ${BERTH_OPENCL_HEADERS})
target_compile_definitions(berth_strict_layer PRIVATE CL_TARGET_OPENCL_VERSION=300)

# Every test gets the stand-in for a CUDA driver (tools/gpu-check runs them on a real one), the strict layer
# before its OpenCL driver, and two devices from PoCL.
set(drivers
    LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/stand-in
    OPENCL_LAYERS=set:${CMAKE_CURRENT_BINARY_DIR}/libberth_strict_layer.so
    "POCL_DEVICES=set:pthread pthread")

add_library(berth_test_support STATIC support/cuda_test_device.cpp support/fake_device.cpp
                                      support/opencl_test_device.cpp support/test_device.cpp conformance/grounds.cpp)
berth_target_defaults(berth_test_support)
target_link_libraries(berth_test_support PUBLIC berth_bench berth_opencl_headers OpenCL::OpenCL GTest::gmock
                                                GTest::gtest_main Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(berth_test_support PUBLIC BERTH_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                     BERTH_BINARY_DIR="${PROJECT_BINARY_DIR}")
add_dependencies(berth_test_support berth_stand_in berth_strict_layer berth_test_plugins)
target_compile_definitions(berth_test_support PUBLIC BERTH_SANITIZE="${BERTH_SANITIZE}")
if(BERTH_SANITIZE MATCHES address)
  target_compile_definitions(berth_test_support PUBLIC __SANITIZE_ADDRESS__) # Only GCC defines it by itself.
endif()

function(berth_test_defaults target)
  berth_target_defaults(${target})
  target_link_libraries(${target} PRIVATE berth_test_support)
  # With a time in it, a precompiled header would be of no use to ccache.
  target_compile_options(${target} PRIVATE -O0 "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endfunction()

# The headers that every program parses, precompiled. Only a program can lend them to programs.
file(CONFIGURE OUTPUT headers.cpp CONTENT "")
add_executable(berth_test_headers ${CMAKE_CURRENT_BINARY_DIR}/headers.cpp)
berth_test_defaults(berth_test_headers)
target_precompile_headers(berth_test_headers PRIVATE <gmock/gmock.h> <berth/berth.hpp> <filesystem> <fstream> <future>
                                                     <random> <thread>)

function(berth_add_test_program name)
  add_executable(${name}_tests ${ARGN})
  berth_test_defaults(${name}_tests)
  target_precompile_headers(${name}_tests REUSE_FROM berth_test_headers)
endfunction()

# berth_add_tests(NAME SOURCE...): one program, whose tests carry NAME as their label.
function(berth_add_tests name)
  berth_add_test_program(${name} ${ARGN})
  gtest_discover_tests(
    ${name}_tests NO_PRETTY_VALUES
    DISCOVERY_MODE PRE_TEST
    DISCOVERY_TIMEOUT 60
    TEST_LIST ${name}_list
    PROPERTIES LABELS ${name} TIMEOUT 300)
  # A property that is a list cannot pass through the call above.
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}_drivers.cmake)
  file(CONFIGURE OUTPUT ${script} @ONLY CONTENT
       [[set_tests_properties(${@name@_list} PROPERTIES ENVIRONMENT_MODIFICATION "@drivers@")]])
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})
endfunction()

# berth_add_sharded_tests(NAME SHARDS SOURCE...): for thousands of tests, where a process for each would take
# minutes under a sanitizer.
function(berth_add_sharded_tests name shards)
  berth_add_test_program(${name} ${ARGN})
  foreach(shard RANGE 1 ${shards})
    math(EXPR index "${shard} - 1")
    add_test(NAME ${name}.Shard${shard} COMMAND ${name}_tests --gtest_brief=1)
    set_tests_properties(
      ${name}.Shard${shard}
      PROPERTIES LABELS ${name} TIMEOUT 900 ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index}"
                 ENVIRONMENT_MODIFICATION "${drivers}")
  endforeach()
endfunction()

# These wait for an OpenCL queue after most steps, and each wait wakes all of PoCL's threads.
list(APPEND drivers POCL_MAX_PTHREAD_COUNT=set:1)
# The number of shards is prime, so that no shard gets one rule for every subject.
berth_add_sharded_tests(conformance 7 conformance/conformance.cpp conformance/process_test.cpp
                        conformance/reported_faults_test.cpp)
if(NOT BERTH_SANITIZE STREQUAL thread) # They run on one thread.
  berth_add_sharded_tests(heap 2 conformance/heap_faults_test.cpp policies/no_heap_test.cpp support/own_heap.cpp)
  set_source_files_properties(support/own_heap.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
list(POP_BACK drivers)
if(BERTH_SCHEDULING_POINTS)
  berth_add_sharded_tests(races 2 races/heap_races_test.cpp races/races_test.cpp races/scheduler.cpp
                          races/scheduler_test.cpp races/sleep_races_test.cpp)
  # ThreadSanitizer must not see the turns being passed, or it would take them for the program's own order.
  set_source_files_properties(races/scheduler.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread
                                                             SKIP_PRECOMPILE_HEADERS ON)
endif()

berth_add_tests(
  core
  core/forwarding_allocator_test.cpp
  core/moves_test.cpp
  core/oom_recovery_test.cpp
  core/placement_guard_test.cpp
  core/process_test.cpp
  core/registry_test.cpp
  core/slow_work_test.cpp
  core/spec_test.cpp
  core/streams_test.cpp)
berth_add_tests(watch core/checker_test.cpp core/migration_test.cpp core/observer_test.cpp
                core/user_word_test.cpp)
target_link_libraries(watch_tests PRIVATE nlohmann_json::nlohmann_json)
berth_add_tests(api api/adapters_test.cpp api/arrayfire_test.cpp api/c_api_test.cpp api/check_test.cpp api/defaults_test.cpp
                api/plugin_pages_test.cpp api/plugin_test.cpp api/utensor_test.cpp)
add_test(NAME CApi.ExportsTheListedSymbols COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/api/symbols.sh $<TARGET_FILE:berth>)
berth_add_sharded_tests(devices 2 devices/buffer_test.cpp devices/conversion_test.cpp devices/copy_test.cpp
                        devices/exit_test.cpp devices/stream_order_test.cpp)
berth_add_tests(opencl opencl/buffers_test.cpp opencl/failures_test.cpp)
berth_add_tests(cuda cuda/compaction_test.cpp cuda/graphs_test.cpp cuda/memory_test.cpp cuda/pages_test.cpp
                cuda/stand_in_test.cpp cuda/stream_pools_test.cpp cuda/streams_test.cpp)
if(BERTH_HAS_NVCC)
  berth_add_kernels(berth_test_kernels cuda/runtime_kernels.cu)
  target_include_directories(berth_test_kernels PRIVATE ${PROJECT_SOURCE_DIR})
  berth_add_tests(cuda_runtime cuda/runtime_test.cpp)
  target_link_libraries(cuda_runtime_tests PRIVATE berth_test_kernels)
  berth_add_tests(cuda_toolkit cuda/toolkit_test.cpp)
  target_link_libraries(cuda_toolkit_tests PRIVATE CUDA::toolkit)
  berth_add_tests(cccl runtimes/cccl_test.cpp)
  target_link_libraries(cccl_tests PRIVATE CUDA::toolkit)
  target_include_directories(cccl_tests SYSTEM PRIVATE ${CUDAToolkit_TARGET_DIR}/include/cccl)
  target_compile_definitions(cuda_toolkit_tests PRIVATE BERTH_PTXAS="${CUDAToolkit_BIN_DIR}/ptxas")
else()
  add_test(NAME Toolkit.IsNotInstalled COMMAND ${CMAKE_COMMAND} -E echo "there is no CUDA toolkit")
  set_tests_properties(Toolkit.IsNotInstalled PROPERTIES SKIP_REGULAR_EXPRESSION toolkit)
endif()
if(BERTH_RUNTIMES)
  berth_add_tests(runtimes runtimes/runtimes_test.cpp)
  target_link_libraries(runtimes_tests PRIVATE dlpack::dlpack onnxruntime::onnxruntime openvino::runtime)
  set_target_properties(runtimes_tests PROPERTIES DISABLE_PRECOMPILE_HEADERS ON) # OpenVINO brings an ABI macro.
  if(BERTH_HAS_NVCC)
    berth_add_tests(later_cccl runtimes/cccl_test.cpp)
    target_link_libraries(later_cccl_tests PRIVATE thrust_on_cpu CUDA::toolkit)
    # Unoptimised, Thrust keeps calls of the CUDA runtime that it never makes.
    target_compile_options(later_cccl_tests PRIVATE -O2)
    set_target_properties(later_cccl_tests PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
  endif()
endif()
berth_add_sharded_tests(tiers 2 tiers/in_place_test.cpp tiers/spilling_test.cpp tiers/storage_test.cpp)
berth_add_sharded_tests(pools 2 pools/growing_test.cpp pools/host_sleep_test.cpp pools/pools_test.cpp
                        pools/sleep_test.cpp pools/spill_sleep_test.cpp pools/traces_test.cpp)
target_link_libraries(pools_tests PRIVATE berth_cli nlohmann_json::nlohmann_json)
berth_add_sharded_tests(scale 2 scale/heaps_test.cpp scale/many_blocks_test.cpp scale/waste_test.cpp)
berth_add_tests(plans plans/planned_test.cpp plans/solver_test.cpp)
berth_add_tests(backends backends/backends_test.cpp backends/free_pages_test.cpp backends/limits_test.cpp)
berth_add_tests(policies policies/arena_test.cpp policies/caching_test.cpp policies/compacting_test.cpp
                policies/direct_test.cpp policies/paged_test.cpp)
berth_add_tests(bench bench/csv_reader_test.cpp bench/limits_test.cpp bench/profile_reader_test.cpp
                bench/recording_test.cpp bench/replay_test.cpp bench/snapshot_reader_test.cpp bench/torch_test.cpp)
target_link_libraries(bench_tests PRIVATE ZLIB::ZLIB)
berth_add_tests(tools tools/advice_test.cpp tools/command_test.cpp tools/explain_test.cpp tools/findings_test.cpp
                tools/plan_test.cpp)
target_link_libraries(tools_tests PRIVATE berth_cli nlohmann_json::nlohmann_json)
if(NOT BERTH_SANITIZE STREQUAL thread) # They run on one thread.
  berth_add_tests(micro micro/arena_test.cpp micro/fit_test.cpp)
  target_link_libraries(micro_tests PRIVATE berth_cli nlohmann_json::nlohmann_json)
endif()
if(NOT BERTH_SANITIZE) # The first would take too long, and the second runs none of the library.
  berth_add_tests(reference bench/reference_test.cpp)
  berth_add_tests(project project/docs_test.cpp project/layers_test.cpp)
  add_dependencies(project_tests berth_command)
  # tools/test-firmware runs it under the sanitizers, at 32 bits, and on a Cortex-M4.
  add_executable(micro_model micro/model.cpp micro/footprint.cpp ../examples/firmware/desktop.cpp)
  berth_target_defaults(micro_model)
  target_link_libraries(micro_model PRIVATE berth::micro)
  add_test(NAME MicroArena.PassesItsRandomModel COMMAND micro_model)
endif()

# The README's command for a trace, on the built program.
add_test(NAME Readme.Compare COMMAND berth_command compare examples/traces/resnet50-infer.csv.gz
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

add_test(NAME Released.FilesOpenWhole COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/released/files.sh $<TARGET_FILE:berth_command>)

# The same program where the drivers show nothing: it says why, and the rest still works. CTest ignores the exit
# status of a test that has a pattern, so the status is printed for the pattern to see.
set(no_drivers ${CMAKE_COMMAND} -E env CUDA_VISIBLE_DEVICES= OCL_ICD_VENDORS=${CMAKE_CURRENT_BINARY_DIR}/none/
               sh -c [["$0" "$@" && echo "status 0" || echo "status $?"]] $<TARGET_FILE:berth_command>)
add_test(NAME NoDrivers.ListSaysWhy COMMAND ${no_drivers} list)
set_tests_properties(
  NoDrivers.ListSaysWhy
  PROPERTIES PASS_REGULAR_EXPRESSION
             "not available +[^\n]*CUDA.*not available +[^\n]*found no driver.*Policies.*\nstatus 0\n$")
add_test(NAME NoDrivers.AskingIsAnError
         COMMAND ${no_drivers} replay examples/traces/resnet50-infer.csv.gz --backend cuda --policy caching
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(NoDrivers.AskingIsAnError PROPERTIES PASS_REGULAR_EXPRESSION
                                                          "^berth: [^\n]*CUDA[^\n]*\nstatus 2\n$")
