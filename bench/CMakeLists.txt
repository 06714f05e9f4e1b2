add_executable(mortar_vulkan_peers EXCLUDE_FROM_ALL ggml/vulkan_peers.cc ../cli/bench/race.cc)
target_include_directories(mortar_vulkan_peers PRIVATE ../cli)
target_link_libraries(mortar_vulkan_peers PRIVATE mortar_problems ${CMAKE_DL_LIBS})
