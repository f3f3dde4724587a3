find_package(CLI11 2.1 REQUIRED)

add_library(
  berth_explain STATIC
  explain/advice.cpp
  explain/breakdown.cpp
  explain/categories.cpp
  explain/comparison.cpp
  explain/diagnosis.cpp
  explain/difference.cpp
  explain/figures.cpp
  explain/findings.cpp
  explain/json.cpp
  explain/json_value.cpp
  explain/leaks.cpp
  explain/loops.cpp
  explain/recommendation.cpp
  explain/shortfall.cpp
  explain/summary.cpp)
berth_target_defaults(berth_explain)
set_target_properties(berth_explain PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON)
target_include_directories(berth_explain SYSTEM PRIVATE ${BERTH_RAPIDJSON_HEADERS})
target_link_libraries(berth_explain PUBLIC berth_bench PRIVATE Boost::headers)

include(berth/report/embed.cmake)
berth_embed_report(${CMAKE_CURRENT_BINARY_DIR}/generated)
add_library(berth_report STATIC berth/report/address_map.cpp berth/report/flame_graph.cpp
                                berth/report/picture.cpp berth/report/report.cpp)
berth_target_defaults(berth_report)
set_target_properties(berth_report PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON)
target_include_directories(berth_report SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(berth_report PUBLIC berth_explain PRIVATE Boost::headers)

# All but main() is a library, so that tests can run the command in their own process.
add_library(
  berth_cli STATIC
  berth/answers.cpp
  berth/check_command.cpp
  berth/command_line.cpp
  berth/compare_command.cpp
  berth/diff_command.cpp
  berth/inspect_command.cpp
  berth/list_command.cpp
  berth/plan_command.cpp
  berth/progress_line.cpp
  berth/replay_commands.cpp
  berth/table.cpp
  berth/write_commands.cpp)
berth_target_defaults(berth_cli)
set_target_properties(berth_cli PROPERTIES UNITY_BUILD ON)
target_link_libraries(berth_cli PUBLIC berth_report PRIVATE Boost::headers CLI11::CLI11)

add_executable(berth_command berth/main.cpp)
add_executable(berth::command ALIAS berth_command)
berth_target_defaults(berth_command)
target_link_libraries(berth_command PRIVATE berth_cli)
set_target_properties(
  berth_command
  PROPERTIES OUTPUT_NAME berth
             EXPORT_NAME command
             RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
             INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
