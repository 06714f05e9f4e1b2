if(NOT TARGET vulkan_example)
  message(STATUS "Vulkan's loader was not found, so its tests are left out")
  return()
endif()
find_package(Vulkan REQUIRED)

add_executable(mortar_vulkan_tests
  embedded.cc
  errors_test.cc
  example_test.cc
  limits_test.cc
  qparams_test.cc
  recording_test.cc
  spy.cc
  ../gpu/faults_test.cc)
target_include_directories(mortar_vulkan_tests PRIVATE .)
target_link_libraries(mortar_vulkan_tests PRIVATE mortar_problems GTest::gtest_main Vulkan::Vulkan)
target_compile_definitions(mortar_vulkan_tests PRIVATE EXAMPLE="$<TARGET_FILE:vulkan_example>")
add_dependencies(mortar_vulkan_tests vulkan_example)

# The layers also report, as each device ends, whatever was left on it.
set(validation
  VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
  VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT)
add_test(NAME vulkan COMMAND mortar_vulkan_tests)
set_tests_properties(vulkan PROPERTIES
  ENVIRONMENT "${validation}"
  FAIL_REGULAR_EXPRESSION "Validation (Error|Warning|Performance)"
  SKIP_REGULAR_EXPRESSION "there is no Vulkan device")
