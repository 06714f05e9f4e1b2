# The ExecuTorch kernel library. It builds alone, as a wheel or on an installed Mortar, or as part
# of a project that has the target mortar::mortar.
cmake_minimum_required(VERSION 3.22)
project(mortar_executorch LANGUAGES CXX)

set(MORTAR_EXECUTORCH_DIR "" CACHE PATH "ExecuTorch's include/ and lib/; by default, its wheel's")
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

if(NOT MORTAR_EXECUTORCH_DIR)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import executorch; print(executorch.__path__[0])"
    OUTPUT_VARIABLE MORTAR_EXECUTORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT EXISTS "${MORTAR_EXECUTORCH_DIR}/lib/pkgconfig/executorch.pc")
  message(FATAL_ERROR "The library needs ExecuTorch 1.6 or later. Install its wheel, or give the "
                      "folder that holds lib/pkgconfig/executorch.pc in MORTAR_EXECUTORCH_DIR")
endif()
# Its own CMake package needs CMake 3.28.
find_package(PkgConfig REQUIRED)
set(ENV{PKG_CONFIG_PATH} ${MORTAR_EXECUTORCH_DIR}/lib/pkgconfig)
pkg_check_modules(executorch REQUIRED IMPORTED_TARGET GLOBAL executorch)

add_library(mortar_executorch SHARED
  native/arguments.cc
  native/exported.cc
  native/keys.cc
  native/layer_norm.cc
  native/per_token.cc
  native/registry.cc
  native/threads.cc)
set_target_properties(mortar_executorch PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_features(mortar_executorch PRIVATE cxx_std_20)
target_compile_options(mortar_executorch PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_include_directories(mortar_executorch PUBLIC include)
target_link_libraries(mortar_executorch PUBLIC PkgConfig::executorch)
# ExecuTorch never lets go of a kernel, so the library must outlast dlclose.
target_link_options(mortar_executorch PRIVATE LINKER:-z,nodelete)

if(SKBUILD)
  include(../../cmake/plug_in.cmake)
  mortar_install_in_wheel(mortar_executorch executorch) # Python loads ExecuTorch's own libraries
  return()
endif()

if(NOT TARGET mortar::mortar)
  find_package(mortar REQUIRED)
endif()
target_link_libraries(mortar_executorch PUBLIC mortar::mortar)
set_target_properties(mortar_executorch PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
include(GNUInstallDirs)
install(TARGETS mortar_executorch LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/ TYPE INCLUDE)
