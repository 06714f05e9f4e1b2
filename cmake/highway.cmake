# Defines mortar_highway. Only Highway's headers are used, so nothing of it is needed at run time,
# and a cross build can use the host's copy.
find_path(MORTAR_HIGHWAY_DIR hwy/highway.h
          PATHS /usr/include /usr/local/include
          DOC "The folder that holds hwy/highway.h" CMAKE_FIND_ROOT_PATH_BOTH)

if(MORTAR_HIGHWAY_DIR)
  set(highway_dir ${MORTAR_HIGHWAY_DIR})
else()
  message(STATUS "Highway is not installed (libhwy-dev on Debian and Ubuntu): fetching 1.2.0")
  include(FetchContent)
  if(POLICY CMP0135)
    cmake_policy(SET CMP0135 NEW)
  endif()
  FetchContent_Declare(highway
    URL https://github.com/google/highway/archive/refs/tags/1.2.0.tar.gz
    URL_HASH SHA256=7e0be78b8318e8bdbf6fa545d2ecb4c90f947df03f7aadc42c1967f019e63343
    SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(highway)
  set(highway_dir ${highway_SOURCE_DIR})
endif()

# A link to hwy/ alone keeps the folder's other headers, such as the host's C library, out of sight.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/highway)
file(CREATE_LINK ${highway_dir}/hwy ${CMAKE_CURRENT_BINARY_DIR}/highway/hwy SYMBOLIC)

add_library(mortar_highway INTERFACE)
target_include_directories(mortar_highway SYSTEM INTERFACE ${CMAKE_CURRENT_BINARY_DIR}/highway)
# Highway's debug checks call into its library.
target_compile_definitions(mortar_highway INTERFACE HWY_COMPILE_ONLY_STATIC HWY_IS_DEBUG_BUILD=0)
