# The ggml back end. It builds alone, on Mortar's headers and those of a llama.cpp source tree.
cmake_minimum_required(VERSION 3.22)
project(mortar_ggml LANGUAGES CXX)

set(LLAMA_CPP_DIR "" CACHE PATH "The source tree that llama.cpp was built from")
set(MORTAR_LIBRARY "" CACHE FILEPATH "This checkout's libmortar, in place of an installed one")
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(ggml_dir ${LLAMA_CPP_DIR}/ggml)
if(NOT EXISTS ${ggml_dir}/src/ggml-backend-impl.h)
  message(FATAL_ERROR "LLAMA_CPP_DIR must be llama.cpp's source tree, with "
                      "ggml/src/ggml-backend-impl.h in it, got '${LLAMA_CPP_DIR}'")
endif()

# What a ggml that is built from this tree says of itself.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml_dir}/CMakeLists.txt)
file(STRINGS ${ggml_dir}/CMakeLists.txt lines REGEX "^set.GGML_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
list(JOIN numbers . ggml_version)
execute_process(COMMAND git rev-parse --short HEAD WORKING_DIRECTORY ${ggml_dir}
                OUTPUT_VARIABLE ggml_commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT ggml_commit)
  set(ggml_commit unknown)
endif()

# ggml's symbols come from the program that loads it, so a second ggml never enters the process.
add_library(mortar_ggml MODULE
  native/backend.cc
  native/host.cc
  native/norm.cc
  native/plugin.cc
  native/rope.cc
  native/ropes.cc
  native/threads.cc)
set_target_properties(mortar_ggml PROPERTIES
  OUTPUT_NAME ggml-mortar CXX_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON)
target_compile_features(mortar_ggml PRIVATE cxx_std_20)
target_compile_options(mortar_ggml PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_include_directories(mortar_ggml SYSTEM PRIVATE ${ggml_dir}/include ${ggml_dir}/src)
target_link_libraries(mortar_ggml PRIVATE ${CMAKE_DL_LIBS})
set_property(SOURCE native/host.cc PROPERTY COMPILE_DEFINITIONS
             MORTAR_GGML_VERSION="${ggml_version}" MORTAR_GGML_COMMIT="${ggml_commit}")

if(MORTAR_LIBRARY)
  target_include_directories(mortar_ggml PRIVATE ../../include)
  target_link_libraries(mortar_ggml PRIVATE ${MORTAR_LIBRARY})
else()
  find_package(mortar REQUIRED)
  target_link_libraries(mortar_ggml PRIVATE mortar::mortar)
endif()

include(GNUInstallDirs)
install(TARGETS mortar_ggml LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
