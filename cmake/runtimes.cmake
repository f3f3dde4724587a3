# Finds the libraries that the adapters are tested against, in the folder that tools/common.sh fills.
set(BERTH_RUNTIMES "" CACHE PATH "The folder with ONNX Runtime, OpenVINO, DLPack and CCCL")
if(NOT BERTH_RUNTIMES)
  return()
endif()

find_package(dlpack REQUIRED CONFIG PATHS ${BERTH_RUNTIMES}/conda NO_DEFAULT_PATH)
# OpenVINO defines the default C++ ABI for the whole folder, which would have everything compiled again.
get_directory_property(definitions COMPILE_DEFINITIONS)
find_package(OpenVINO REQUIRED CONFIG PATHS ${BERTH_RUNTIMES}/wheels/openvino/cmake NO_DEFAULT_PATH)
set_directory_properties(PROPERTIES COMPILE_DEFINITIONS "${definitions}")

add_library(onnxruntime::onnxruntime SHARED IMPORTED)
set_target_properties(
  onnxruntime::onnxruntime
  PROPERTIES IMPORTED_LOCATION ${BERTH_RUNTIMES}/conda/lib/libonnxruntime.so
             INTERFACE_INCLUDE_DIRECTORIES ${BERTH_RUNTIMES}/conda/include/onnxruntime/core/session)
# It needs conda's newer C++ runtime, which lies beside it and is found when the program runs.
target_link_options(onnxruntime::onnxruntime INTERFACE LINKER:--allow-shlib-undefined)
add_library(thrust_on_cpu INTERFACE IMPORTED)
set_target_properties(
  thrust_on_cpu PROPERTIES INTERFACE_INCLUDE_DIRECTORIES ${BERTH_RUNTIMES}/conda/include/cccl
                           INTERFACE_COMPILE_DEFINITIONS THRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP)
