# Sets MORTAR_HAS_VULKAN. By default the back end is built where what it needs is found.
set(MORTAR_VULKAN AUTO CACHE STRING "Build the Vulkan back end: AUTO, ON or OFF")

set(MORTAR_HAS_VULKAN OFF)
file(GLOB drivers /etc/vulkan/icd.d/* /usr/share/vulkan/icd.d/* /usr/local/share/vulkan/icd.d/*)
if(MORTAR_NATIVE AND MORTAR_VULKAN STREQUAL "AUTO" AND CMAKE_SYSTEM_NAME STREQUAL "Linux"
   AND NOT drivers AND NOT DEFINED ENV{VK_DRIVER_FILES} AND NOT DEFINED ENV{VK_ICD_FILENAMES})
  # There is no driver to run it.
elseif(MORTAR_VULKAN)
  set(sdk $ENV{VULKAN_SDK})
  find_path(MORTAR_VULKAN_HEADERS_DIR vulkan/vulkan_core.h HINTS ${sdk}/include)
  find_path(MORTAR_VOLK_DIR volk.c HINTS ${sdk}/include PATH_SUFFIXES volk)
  find_program(MORTAR_GLSLANG NAMES glslang glslangValidator HINTS ${sdk}/bin)
  if(MORTAR_VULKAN_HEADERS_DIR AND MORTAR_VOLK_DIR AND MORTAR_GLSLANG AND CMAKE_SIZEOF_VOID_P EQUAL 8)
    set(MORTAR_HAS_VULKAN ON)
  elseif(NOT MORTAR_VULKAN STREQUAL "AUTO")
    message(FATAL_ERROR "MORTAR_VULKAN needs a 64-bit target, Vulkan's headers, volk and glslang")
  endif()
endif()
message(STATUS "Mortar's Vulkan back end: ${MORTAR_HAS_VULKAN}")
