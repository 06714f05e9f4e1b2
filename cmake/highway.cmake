# Defines mortar_highway.
include(${CMAKE_CURRENT_LIST_DIR}/headers.cmake)
mortar_find_headers(highway highway_dir
  HEADER hwy/highway.h
  PACKAGE libhwy-dev
  URL https://github.com/google/highway/archive/refs/tags/1.2.0.tar.gz
  SHA256 7e0be78b8318e8bdbf6fa545d2ecb4c90f947df03f7aadc42c1967f019e63343
  INCLUDE .)

add_library(mortar_highway INTERFACE)
target_include_directories(mortar_highway SYSTEM INTERFACE ${highway_dir})
# Highway's debug checks call into its library.
target_compile_definitions(mortar_highway INTERFACE HWY_COMPILE_ONLY_STATIC HWY_IS_DEBUG_BUILD=0)
