set(BERTH_CUDA_WHEELS ${PROJECT_SOURCE_DIR}/build-python/cuda/lib/python3.12/site-packages
    CACHE PATH "Where the wheels of PyTorch's CUDA build are installed")
# NVIDIA's wheels lack the folder crt/, and Triton's has it.
set(headers nvidia/cu13/include nvidia/cudnn/include triton/backends/nvidia/include)
list(TRANSFORM headers PREPEND ${BERTH_CUDA_WHEELS}/)
if(NOT EXISTS ${BERTH_CUDA_WHEELS}/nvidia/cu13/include/cuda_runtime_api.h)
  return()
endif()

# The same driver with the runtime API, NVML, cuBLAS and cuDNN in it, for LD_PRELOAD.
berth_add_stand_in(
  berth_stand_in_runtime
  stand-in-runtime
  EXCLUDE_FROM_ALL
  cublas.cpp
  cudnn.cpp
  cudnn_engines.cpp
  cupy.cpp
  devices.cpp
  exit_status.cpp
  graphs.cpp
  ipc.cpp
  kernels.cpp
  memory.cpp
  nvml.cpp
  runtime.cpp
  streams.cpp
  triton.cpp)
target_include_directories(berth_stand_in_runtime SYSTEM PRIVATE ${headers})
target_link_libraries(berth_stand_in_runtime PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(berth_stand_in_runtime PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
# NVIDIA's header declares functions that cudnn.cpp defines with fewer parameters.
set_source_files_properties(cudnn_engines.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_custom_command(
  TARGET berth_stand_in_runtime POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 ${PROJECT_BINARY_DIR}/stand-in-runtime/libnvidia-ml.so.1)
