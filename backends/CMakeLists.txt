find_path(BERTH_OPENCL_HEADERS CL/cl.h DOC "Khronos's OpenCL headers; the loader is needed only at run time")
if(NOT BERTH_OPENCL_HEADERS)
  message(FATAL_ERROR "Berth needs OpenCL's headers to build. On Debian they are in opencl-c-headers.")
endif()
add_library(berth_opencl_headers INTERFACE)
target_include_directories(berth_opencl_headers SYSTEM INTERFACE ${BERTH_OPENCL_HEADERS})
target_compile_definitions(berth_opencl_headers INTERFACE CL_TARGET_OPENCL_VERSION=120)

find_path(BERTH_XXHASH_HEADERS xxhash.h DOC "xxHash's header; it is compiled in")
if(NOT BERTH_XXHASH_HEADERS)
  message(FATAL_ERROR "Berth needs xxHash's header to build. On Debian it is in libxxhash-dev.")
endif()
target_include_directories(berth SYSTEM PRIVATE ${BERTH_XXHASH_HEADERS})

berth_public_headers(berth include)
target_link_libraries(berth PRIVATE ${CMAKE_DL_LIBS} $<BUILD_INTERFACE:berth_opencl_headers>)
target_sources(
  berth
  PRIVATE
    cuda/context.cpp
    cuda/cuda.cpp
    cuda/cuda_backend.cpp
    cuda/driver.cpp
    cuda/memory.cpp
    cuda/pages.cpp
    cuda/pool.cpp
    cuda/ptx.cpp
    cuda/streams.cpp
    host/caller_memory.cpp
    host/host.cpp
    host/host_range.cpp
    host/leftovers.cpp
    host/mapping_budget.cpp
    host/mappings.cpp
    host/page_map.cpp
    host/spare_pages.cpp
    host/write_barrier.cpp
    opencl/api.cpp
    opencl/context.cpp
    opencl/converter.cpp
    opencl/memory.cpp
    opencl/opencl.cpp
    opencl/opencl_backend.cpp
    opencl/platforms.cpp
    opencl/queues.cpp
    sim/sim.cpp
    support/address_ranges.cpp
    support/driver_library.cpp
    support/piece_range.cpp
    tiers/backend_tier.cpp
    tiers/chunks.cpp
    tiers/codecs.cpp
    tiers/compressed_tier.cpp
    tiers/extents.cpp
    tiers/file_keeper.cpp
    tiers/file_tier.cpp
    tiers/simulated_tier.cpp
    tiers/source_file.cpp
    tiers/spill_file.cpp
)
