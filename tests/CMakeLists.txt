add_executable(mortar_digest backends/digest.cc)
target_link_libraries(mortar_digest PRIVATE mortar_problems)
if(CMAKE_CROSSCOMPILING)
  return() # tests/backends/test_other_cpus.py runs this build
endif()

find_package(GTest REQUIRED)
# Optimising these tests would take longer than running them does.
add_library(mortar_gtest INTERFACE)
target_link_libraries(mortar_gtest INTERFACE GTest::gtest_main)
target_compile_options(mortar_gtest INTERFACE -O0)

add_executable(mortar_tests
  abi/abi_test.cc
  abi/allocation_test.cc
  abi/config_test.cc
  abi/errors_test.cc
  abi/gradients_test.cc
  abi/measures_test.cc
  abi/sharding_test.cc)
target_link_libraries(mortar_tests PRIVATE mortar_problems mortar_gtest)
target_compile_definitions(mortar_tests PRIVATE $<$<BOOL:${MORTAR_SANITIZE}>:MORTAR_SANITIZE>)
add_executable(mortar_thread_tests abi/threads_test.cc)
target_link_libraries(mortar_thread_tests PRIVATE mortar_problems mortar_core mortar_gtest)
add_executable(mortar_huge_tests EXCLUDE_FROM_ALL abi/huge_test.cc)
target_link_libraries(mortar_huge_tests PRIVATE mortar_problems GTest::gtest_main)
add_executable(mortar_stage_tests backends/stages_test.cc $<TARGET_OBJECTS:mortar>
  "$<FILTER:$<TARGET_GENEX_EVAL:mortar,$<TARGET_PROPERTY:mortar,SOURCES>>,INCLUDE,\\.o$>")
target_include_directories(mortar_stage_tests PRIVATE ../include ../src)
target_link_libraries(mortar_stage_tests PRIVATE $<TARGET_PROPERTY:mortar,LINK_LIBRARIES> mortar_gtest)
add_test(NAME stages COMMAND mortar_stage_tests)
add_test(NAME threads COMMAND mortar_thread_tests)
add_test(NAME unit COMMAND mortar_tests)
add_test(NAME conformance COMMAND mortar_command check)
add_test(NAME layer COMMAND mortar_command bench --layer --tokens 3)

# Vulkan's software drivers are slow, and have `make check-vulkan`.
set(no_vulkan VK_ICD_FILENAMES=none)
set_tests_properties(stages unit conformance layer PROPERTIES ENVIRONMENT ${no_vulkan})

add_subdirectory(fuzz EXCLUDE_FROM_ALL)
if(MORTAR_HAS_CUDA)
  add_subdirectory(backends/cuda cuda)
endif()
if(MORTAR_HAS_CUDA AND MORTAR_ONNXRUNTIME)
  add_subdirectory(onnxruntime)
endif()
if(MORTAR_HAS_VULKAN)
  add_subdirectory(backends/vulkan vulkan)
endif()
