# The kernel library on a build of this checkout, and the programs that test it.
cmake_minimum_required(VERSION 3.22)
project(mortar_executorch_tests LANGUAGES CXX)

set(MORTAR_LIBRARY "" CACHE FILEPATH "This checkout's libmortar")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
add_library(mortar::mortar UNKNOWN IMPORTED)
set_target_properties(mortar::mortar PROPERTIES
  IMPORTED_LOCATION ${MORTAR_LIBRARY}
  INTERFACE_INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/../../include)
add_subdirectory(../../integrations/executorch library)

add_executable(watch native/watch.cc)
target_link_libraries(watch PRIVATE mortar_executorch ${CMAKE_DL_LIBS})

# Nothing calls these two libraries: they register themselves.
add_executable(generate native/generate.cc)
target_link_libraries(generate PRIVATE mortar_executorch -Wl,--no-as-needed
  ${MORTAR_EXECUTORCH_DIR}/lib/libexecutorch_kernels_optimized.so
  ${MORTAR_EXECUTORCH_DIR}/lib/libexecutorch_backend_xnnpack.so)
