berth_public_headers(berth abi/include)
berth_public_headers(berth c/include)
berth_public_headers(berth cpp/include)
target_sources(
  berth
  PRIVATE
    abi/plugin_backend.cpp
    abi/plugin_calls.cpp
    abi/plugin_loader.cpp
    abi/plugin_policy.cpp
    c/allocators.cpp
    c/blocks.cpp
    c/boundary.cpp
    c/callbacks.cpp
    c/copies.cpp
    c/figures.cpp
    c/handles.cpp
    c/plans.cpp
    c/pools.cpp
    c/upkeep.cpp
    cpp/arrayfire_manager.cpp
    cpp/berth.cpp
    cpp/defaults.cpp
    cpp/plan_file.cpp
    cpp/tiers.cpp
    csv/fields.cpp
    csv/table.cpp
)
target_compile_definitions(berth PRIVATE BERTH_VERSION="${PROJECT_VERSION}")

# The conformance rules are a library of their own, which only tests and tools link.
add_library(
  berth_check STATIC
  check/block_rules.cpp
  check/check.cpp
  check/contents.cpp
  check/fault.cpp
  check/fault_rules.cpp
  check/faulty_backend.cpp
  check/handle_rules.cpp
  check/marks.cpp
  check/misuse_rules.cpp
  check/model.cpp
  check/model_audit.cpp
  check/model_calls.cpp
  check/model_pools.cpp
  check/pattern.cpp
  check/pressure_rules.cpp
  check/shrink.cpp
  check/steps.cpp
  check/thread_rules.cpp
  check/trial.cpp
  check/workload_rules.cpp)
add_library(berth::check ALIAS berth_check)
berth_target_defaults(berth_check)
set_target_properties(berth_check PROPERTIES EXPORT_NAME check POSITION_INDEPENDENT_CODE ON)
target_link_libraries(berth_check PUBLIC berth PRIVATE Threads::Threads)
berth_public_headers(berth_check check/include)
if(NOT BERTH_INSTALL)
  set_target_properties(berth_check PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

# What a plugin needs: the headers alone. It exports only its entry, so that its names meet no other's.
add_library(berth_plugin INTERFACE)
add_library(berth::plugin ALIAS berth_plugin)
set_target_properties(berth_plugin PROPERTIES EXPORT_NAME plugin)
target_include_directories(berth_plugin INTERFACE "$<BUILD_INTERFACE:$<TARGET_PROPERTY:berth,INTERFACE_INCLUDE_DIRECTORIES>>")
target_compile_features(berth_plugin INTERFACE cxx_std_20)
target_compile_options(berth_plugin INTERFACE -fvisibility=hidden ${no_store_stalls})
# One such symbol, which the standard library's templates can bring, would keep a plugin loaded for good.
target_compile_options(berth_plugin INTERFACE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-gnu-unique>)
