add_executable(mortar_cuda_tests capture_test.cc errors_test.cc kernels_test.cc loss_faults_test.cc
  ../gpu/faults_test.cc)
target_include_directories(mortar_cuda_tests PRIVATE .)
target_include_directories(mortar_cuda_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(mortar_cuda_tests PRIVATE mortar_problems mortar_gtest ${CMAKE_DL_LIBS})
add_test(NAME cuda COMMAND mortar_cuda_tests)
set_tests_properties(cuda PROPERTIES ENVIRONMENT ${no_vulkan} SKIP_REGULAR_EXPRESSION "there is no CUDA device")

add_subdirectory(emulator)
add_executable(mortar_planted_tests planted_test.cc)
target_link_libraries(mortar_planted_tests PRIVATE mortar_emulated_threads mortar_gtest)

add_executable(mortar_planted_host_tests planted_host_test.cc)
target_include_directories(mortar_planted_host_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(mortar_planted_host_tests PRIVATE mortar_problems mortar_gtest ${CMAKE_DL_LIBS})

if(NOT MORTAR_SANITIZE) # `make check-cuda` runs them there
  add_test(NAME cuda_emulated COMMAND mortar_cuda_tests)
  add_test(NAME cuda_emulated_conformance COMMAND mortar_command check --device cuda)
  add_test(NAME cuda_planted_faults COMMAND mortar_planted_host_tests)
  set_tests_properties(cuda_emulated cuda_emulated_conformance cuda_planted_faults PROPERTIES
    FAIL_REGULAR_EXPRESSION SKIPPED
    ENVIRONMENT "MORTAR_CUDA_DRIVER=$<TARGET_FILE:mortar_emulator>;${no_vulkan}")
endif()
