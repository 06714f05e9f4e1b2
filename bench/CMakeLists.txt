add_executable(mortar_vulkan_peers EXCLUDE_FROM_ALL vulkan_peers.cc ../tools/bench/race.cc)
target_link_libraries(mortar_vulkan_peers PRIVATE mortar_problems ${CMAKE_DL_LIBS})
