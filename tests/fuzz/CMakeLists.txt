foreach(name spec trace)
  add_executable(fuzz_${name} ${name}.cpp)
  berth_target_defaults(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE berth_explain)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()

# Enough to guide libFuzzer, and cheap enough for the tests to share these libraries. The preset `fuzz` adds the rest.
if(BERTH_SANITIZE)
  foreach(target berth berth_bench fuzz_spec fuzz_trace)
    target_compile_options(${target} PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
  endforeach()
endif()
