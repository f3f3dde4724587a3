# A plugin needs Berth's headers only.
add_library(buddy MODULE buddy.cpp)
add_library(lowest MODULE lowest.c)
add_library(paged_backend MODULE paged_backend.c)
foreach(plugin buddy lowest paged_backend)
  target_link_libraries(${plugin} PRIVATE berth::plugin)
  example_defaults(${plugin})
endforeach()

find_package(GTest CONFIG QUIET)
if(GTest_FOUND)
  add_example(buddy_test buddy_test.cpp berth::check GTest::gtest)
  target_compile_definitions(buddy_test PRIVATE BUDDY_PLUGIN="$<TARGET_FILE:buddy>")
  add_dependencies(buddy_test buddy)
endif()

if(TARGET berth::command)
  set(plugins --plugin $<TARGET_FILE:buddy> --plugin $<TARGET_FILE:lowest>)
  foreach(policy buddy lowest)
    foreach(backend host opencl)
      add_test(NAME Example.${policy}_on_${backend}
               COMMAND berth::command check ${plugins} --policy ${policy} --backend ${backend} --steps 3000)
    endforeach()
  endforeach()
  add_test(NAME Example.paged_backend COMMAND berth::command check --plugin $<TARGET_FILE:paged_backend> --policy paged
                                              --backend mapped --steps 3000)
  add_test(NAME Example.compare_plugins
           COMMAND berth::command compare ${plugins} ${PROJECT_SOURCE_DIR}/traces/resnet50-infer.csv.gz)
  set_tests_properties(Example.compare_plugins PROPERTIES PASS_REGULAR_EXPRESSION "\nbuddy +[0-9].*\nlowest +[0-9]")
endif()
