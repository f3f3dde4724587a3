berth_public_headers(berth include)
target_sources(
  berth
  PRIVATE
    arena/arena.cpp
    caching/caching.cpp
    compacting/compacting.cpp
    compacting/compaction_planner.cpp
    compacting/hole_planner.cpp
    compacting/sample.cpp
    compacting/stepped_packer.cpp
    direct/direct.cpp
    micro/micro_policy.cpp
    paged/page_supply.cpp
    paged/paged.cpp
    planned/learner.cpp
    planned/planned.cpp
    planned/script.cpp
    planned/study.cpp
    solver/check_plan.cpp
    solver/exact_search.cpp
    solver/first_fit.cpp
    solver/improver.cpp
    solver/plan.cpp
    solver/planner.cpp
    solver/problem.cpp
    solver/reordering.cpp
    solver/sweep.cpp
    support/growth.cpp
    support/space.cpp
    support/space_largest.cpp
    support/space_leases.cpp
    support/space_moves.cpp
    support/space_verify.cpp
    tiered/tiered.cpp
)

# The firmware arena needs only its headers, and C++11.
add_library(berth_micro INTERFACE)
add_library(berth::micro ALIAS berth_micro)
set_target_properties(berth_micro PROPERTIES EXPORT_NAME micro)
target_include_directories(berth_micro INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                                 $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/api/cpp/include>)
target_compile_features(berth_micro INTERFACE cxx_std_11)
