# tests/onnxruntime/test_onnxruntime_sessions.py and scripts/gpu-check run it.
add_executable(mortar_onnxruntime_tests cuda_test.cc)
target_include_directories(mortar_onnxruntime_tests PRIVATE .. ../backends)
target_include_directories(mortar_onnxruntime_tests SYSTEM PRIVATE
  ${CUDAToolkit_INCLUDE_DIRS} ${MORTAR_ONNXRUNTIME_DIR})
target_link_libraries(mortar_onnxruntime_tests PRIVATE mortar_problems mortar_gtest ${CMAKE_DL_LIBS})
