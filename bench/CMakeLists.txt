find_package(ZLIB REQUIRED)
find_path(BERTH_RAPIDJSON_HEADERS rapidjson/reader.h REQUIRED)

add_library(
  berth_bench STATIC
  baselines/torch.cpp
  baselines/torch_expandable.cpp
  baselines/torch_pools.cpp
  plan/planning.cpp
  replay/exact_fit.cpp
  replay/fit.cpp
  replay/layout_recorder.cpp
  replay/replay.cpp
  replay/replay_pools.cpp
  replay/replay_streams.cpp
  replay/replay_tensors.cpp
  replay/setup.cpp
  trace/address_events.cpp
  trace/call_stacks.cpp
  trace/csv_reader.cpp
  trace/csv_writer.cpp
  trace/foreign_formats.cpp
  trace/input_file.cpp
  trace/layout.cpp
  trace/lifetimes.cpp
  trace/output_file.cpp
  trace/pickle.cpp
  trace/pickle_writer.cpp
  trace/profile_reader.cpp
  trace/profile_scan.cpp
  trace/read_trace.cpp
  trace/recording_heading.cpp
  trace/rmm_reader.cpp
  trace/snapshot_devices.cpp
  trace/snapshot_reader.cpp
  trace/snapshot_stacks.cpp
  trace/snapshot_writer.cpp
  trace/static_instance.cpp
  trace/trace_builder.cpp
  workloads/workloads.cpp)
berth_target_defaults(berth_bench)
set_target_properties(berth_bench PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON)
target_include_directories(berth_bench SYSTEM PRIVATE ${BERTH_RAPIDJSON_HEADERS})
target_link_libraries(berth_bench PUBLIC berth::check PRIVATE Boost::headers ZLIB::ZLIB Threads::Threads)
if(BUILD_SHARED_LIBS)
  # The tools use internals that a shared library hides, so each program has a copy of its own.
  target_sources(berth_bench INTERFACE $<TARGET_OBJECTS:berth>)
  target_link_libraries(berth_bench PRIVATE ${CMAKE_DL_LIBS})
endif()

if(BERTH_BUILD_BENCHMARKS)
  add_subdirectory(suites)
endif()
