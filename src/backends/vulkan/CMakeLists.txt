if(NOT MORTAR_HAS_VULKAN)
  target_sources(mortar PRIVATE absent.cc)
  return()
endif()

include(shaders.cmake)

# volk's variables have the names of the loader's functions. In a static Mortar they would take the
# place of those, or clash with the program's own volk.
file(READ ${MORTAR_VOLK_DIR}/volk.h declarations)
string(REGEX MATCHALL " (vk[A-Z][A-Za-z0-9]+;|volk[A-Z][A-Za-z]+\\()" symbols "${declarations}")
string(REGEX MATCHALL "[A-Za-z0-9]+" symbols "${symbols}")
list(REMOVE_DUPLICATES symbols)
list(TRANSFORM symbols REPLACE ".+" "#define \\0 mortar_\\0\n")
list(JOIN symbols "" renames)
file(CONFIGURE OUTPUT generated/private_volk.h CONTENT "${renames}#include <volk.h>\n")

add_library(mortar_vulkan OBJECT
  backend.cc buffers.cc dispatch.cc gpu.cc head.cc launcher.cc programs.cc queue.cc row.cc softmax.cc
  spirv.cc stream.cc volk.c
  ${CMAKE_CURRENT_BINARY_DIR}/shaders.cc)
add_dependencies(mortar_vulkan mortar_vulkan_shaders)
set_target_properties(mortar_vulkan PROPERTIES C_VISIBILITY_PRESET hidden)
target_include_directories(mortar_vulkan PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_include_directories(mortar_vulkan SYSTEM PRIVATE
  ${CMAKE_CURRENT_BINARY_DIR}/generated ${MORTAR_VOLK_DIR} ${MORTAR_VULKAN_HEADERS_DIR})
target_sources(mortar PRIVATE $<TARGET_OBJECTS:mortar_vulkan>)
target_link_libraries(mortar PRIVATE ${CMAKE_DL_LIBS})
