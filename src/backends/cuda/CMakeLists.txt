if(NOT MORTAR_HAS_CUDA)
  target_sources(mortar PRIVATE absent.cc)
  return()
endif()

include(images.cmake)

# A test reads the symbols that these objects need, to show what a launch can reach.
add_library(mortar_cuda_launches OBJECT gradients.cc head.cc launcher.cc row.cc softmax.cc)
add_library(mortar_cuda OBJECT backend.cc device.cc driver.cc ${CMAKE_CURRENT_BINARY_DIR}/images.cc)
add_dependencies(mortar_cuda mortar_cuda_images)
foreach(objects mortar_cuda_launches mortar_cuda)
  target_include_directories(${objects} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(${objects} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_sources(mortar PRIVATE $<TARGET_OBJECTS:${objects}>)
endforeach()
target_link_libraries(mortar PRIVATE ${CMAKE_DL_LIBS})
