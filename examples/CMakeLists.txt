# This folder is also a project of its own, which builds against an installed Mortar.
cmake_minimum_required(VERSION 3.22)
project(mortar_examples LANGUAGES C CXX)

if(NOT TARGET mortar::mortar)
  find_package(mortar REQUIRED)
endif()

add_executable(hello_c hello.c)
target_link_libraries(hello_c PRIVATE mortar::mortar)

add_executable(hello_cpp hello.cc)
target_compile_features(hello_cpp PRIVATE cxx_std_20)
target_link_libraries(hello_cpp PRIVATE mortar::mortar)

find_package(Threads REQUIRED)
add_executable(decode decode.cc)
target_compile_features(decode PRIVATE cxx_std_20)
target_link_libraries(decode PRIVATE mortar::mortar Threads::Threads)

if(NOT CMAKE_CROSSCOMPILING)
  find_package(Vulkan QUIET)
  if(Vulkan_FOUND)
    add_executable(vulkan_example vulkan.cc)
    target_compile_features(vulkan_example PRIVATE cxx_std_20)
    target_link_libraries(vulkan_example PRIVATE mortar::mortar Vulkan::Vulkan)
  endif()
endif()

# It loads the provider when it runs, and links only the runtime.
find_library(MORTAR_ONNXRUNTIME_LIBRARY onnxruntime)
if(MORTAR_ONNXRUNTIME_DIR AND MORTAR_ONNXRUNTIME_LIBRARY)
  add_executable(onnxruntime_example onnxruntime.cc)
  target_compile_features(onnxruntime_example PRIVATE cxx_std_20)
  target_include_directories(onnxruntime_example SYSTEM PRIVATE ${MORTAR_ONNXRUNTIME_DIR})
  target_link_libraries(onnxruntime_example PRIVATE ${MORTAR_ONNXRUNTIME_LIBRARY})
  # The runtime may need a newer C++ library than the compiler's, which then lies beside it.
  target_link_options(onnxruntime_example PRIVATE LINKER:--allow-shlib-undefined)
endif()
