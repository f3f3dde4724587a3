find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3.1 REQUIRED CONFIG)

nanobind_add_module(
  berth_python NB_SUPPRESS_WARNINGS NOMINSIZE
  native/allocators.cpp
  native/cuda_allocators.cpp
  native/cuda_hooks.cpp
  native/cuda_shim_calls.cpp
  native/errors.cpp
  native/gil.cpp
  native/handles.cpp
  native/host_hooks.cpp
  native/host_limits.cpp
  native/imported_block.cpp
  native/job_member.cpp
  native/module.cpp
  native/numpy_handler.cpp
  native/origins.cpp
  native/page_socket.cpp
  native/policies.cpp
  native/pools.cpp
  native/python_stacks.cpp
  native/shared_pages.cpp
  native/spill_shim_calls.cpp
  native/traces.cpp)
berth_target_defaults(berth_python)
target_link_libraries(berth_python PRIVATE berth_report)
# So that a Berth which another library in the process has linked stays apart from this one.
target_link_options(berth_python PRIVATE -Wl,--exclude-libs,ALL)
set_target_properties(berth_python PROPERTIES OUTPUT_NAME _native UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 8)

if(SKBUILD)
  install(TARGETS berth_python DESTINATION berth)
  install(TARGETS berth_command DESTINATION berth/bin)
else()
  # These are compiled against the PyTorch at hand, at first use. These targets only tell clang-tidy how.
  add_library(berth_torch_shim OBJECT EXCLUDE_FROM_ALL berth/torch_shim.cpp berth/spill_shim/spill_shim.cpp
                                                       benchmarks/cuda/allocation_loop.cpp)
  berth_target_defaults(berth_torch_shim)
  target_include_directories(berth_torch_shim SYSTEM PRIVATE ${Python_SITELIB}/../../../include)
  add_library(berth_torch_cuda_shim OBJECT EXCLUDE_FROM_ALL berth/cuda_shim/allocator.cpp berth/torch_hook_shim.cpp)
  berth_target_defaults(berth_torch_cuda_shim)
  set(headers torch/include nvidia/cu13/include triton/backends/nvidia/include)
  list(TRANSFORM headers PREPEND ${PROJECT_SOURCE_DIR}/build-python/cuda/lib/python3.12/site-packages/)
  target_include_directories(berth_torch_cuda_shim SYSTEM PRIVATE ${headers})
endif()
