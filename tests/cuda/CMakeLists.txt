add_executable(mortar_cuda_tests capture_test.cc errors_test.cc kernels_test.cc)
target_include_directories(mortar_cuda_tests SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(mortar_cuda_tests PRIVATE mortar_problems GTest::gtest_main ${CMAKE_DL_LIBS})
add_test(NAME cuda COMMAND mortar_cuda_tests)
set_tests_properties(cuda PROPERTIES SKIP_REGULAR_EXPRESSION "there is no CUDA device")

# scripts/check-cuda runs those tests on the emulator, and these as well.
add_subdirectory(emulator)
add_executable(mortar_planted_tests planted_test.cc)
target_link_libraries(mortar_planted_tests PRIVATE mortar_emulated_threads GTest::gtest_main)
target_compile_definitions(mortar_planted_tests PRIVATE $<$<BOOL:${MORTAR_SANITIZE}>:MORTAR_SANITIZE>)
