find_package(benchmark REQUIRED)

add_executable(berth_benchmarks device_suite.cpp drivers.cpp handle_suite.cpp main.cpp peers.cpp summary.cpp
                                trace_suite.cpp)
berth_target_defaults(berth_benchmarks)
target_link_libraries(berth_benchmarks PRIVATE berth_bench berth_opencl_headers benchmark::benchmark ${CMAKE_DL_LIBS})
set_target_properties(berth_benchmarks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
