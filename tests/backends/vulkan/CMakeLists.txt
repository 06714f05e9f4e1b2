if(NOT TARGET vulkan_example)
  message(STATUS "Vulkan's loader was not found, so its tests are left out")
  return()
endif()
find_package(Vulkan REQUIRED)

# `make check-vulkan` runs it.
add_executable(mortar_vulkan_tests
  device_test.cc
  embedded.cc
  errors_test.cc
  example_test.cc
  limits_test.cc
  qparams_test.cc
  recording_test.cc
  spy.cc
  ../gpu/faults_test.cc)
target_include_directories(mortar_vulkan_tests PRIVATE .)
target_link_libraries(mortar_vulkan_tests PRIVATE mortar_problems mortar_gtest Vulkan::Vulkan)
target_compile_definitions(mortar_vulkan_tests PRIVATE EXAMPLE="$<TARGET_FILE:vulkan_example>")
add_dependencies(mortar_vulkan_tests vulkan_example)
