if(NOT MORTAR_HAS_VULKAN)
  target_sources(mortar PRIVATE absent.cc)
  return()
endif()

include(shaders.cmake)

add_library(mortar_vulkan OBJECT
  backend.cc buffers.cc dispatch.cc gpu.cc head.cc launcher.cc programs.cc queue.cc row.cc stream.cc volk.c
  ${CMAKE_CURRENT_BINARY_DIR}/shaders.cc)
add_dependencies(mortar_vulkan mortar_vulkan_shaders)
set_target_properties(mortar_vulkan PROPERTIES C_VISIBILITY_PRESET hidden)
target_include_directories(mortar_vulkan PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_include_directories(mortar_vulkan SYSTEM PRIVATE ${MORTAR_VOLK_DIR} ${MORTAR_VULKAN_HEADERS_DIR})
target_sources(mortar PRIVATE $<TARGET_OBJECTS:mortar_vulkan>)
target_link_libraries(mortar PRIVATE ${CMAKE_DL_LIBS})
