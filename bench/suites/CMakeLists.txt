find_package(benchmark REQUIRED)

add_executable(berth_benchmarks device_suite.cpp drivers.cpp handle_suite.cpp main.cpp pause_suite.cpp peers.cpp
                                ratio_reporter.cpp sleep_suite.cpp thread_suite.cpp tier_suite.cpp trace_suite.cpp)
berth_target_defaults(berth_benchmarks)
target_link_libraries(berth_benchmarks PRIVATE berth_bench berth_opencl_headers benchmark::benchmark ${CMAKE_DL_LIBS})
set_target_properties(berth_benchmarks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_library(berth_builtin_plugin MODULE builtin_plugin.cpp)
berth_target_defaults(berth_builtin_plugin)
target_link_libraries(berth_builtin_plugin PRIVATE berth berth::plugin)
target_link_options(berth_builtin_plugin PRIVATE LINKER:--exclude-libs,ALL)
add_dependencies(berth_benchmarks berth_builtin_plugin)
target_compile_definitions(berth_benchmarks PRIVATE BERTH_BUILTIN_PLUGIN="$<TARGET_FILE:berth_builtin_plugin>")
