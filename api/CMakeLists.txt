berth_public_headers(cpp/include)
target_sources(berth PRIVATE cpp/berth.cpp)
target_compile_definitions(berth PRIVATE BERTH_VERSION="${PROJECT_VERSION}")
