# pip cannot install the header-only libraries that Berth builds with. So on Debian and its relatives, those that
# are missing are unpacked into the build folder, which needs no root and changes nothing outside it.

find_package(Boost 1.74 QUIET CONFIG)
find_package(CLI11 2.1 QUIET)
find_path(BERTH_OPENCL_HEADERS CL/cl.h)
find_path(BERTH_RAPIDJSON_HEADERS rapidjson/reader.h)
find_path(BERTH_XXHASH_HEADERS xxhash.h)

set(missing)
set(found Boost_FOUND CLI11_FOUND BERTH_OPENCL_HEADERS BERTH_RAPIDJSON_HEADERS BERTH_XXHASH_HEADERS)
set(packages libboost-dev libcli11-dev opencl-c-headers rapidjson-dev libxxhash-dev)
foreach(each IN ZIP_LISTS found packages)
  if(NOT ${each_0})
    list(APPEND missing ${each_1})
  endif()
endforeach()

if(missing)
  set(folder ${PROJECT_BINARY_DIR}/unpacked)
  execute_process(COMMAND bash ${PROJECT_SOURCE_DIR}/tools/unpack-packages ${folder} ${missing} RESULT_VARIABLE failed)
  if(failed)
    list(JOIN missing " " missing)
    message(FATAL_ERROR "To build Berth, install these or your system's equivalents: ${missing}")
  endif()
  list(APPEND CMAKE_PREFIX_PATH ${folder}/usr)
  # Boost's own configuration names /usr/include, wherever it stands.
  include_directories(SYSTEM ${folder}/usr/include)
endif()
