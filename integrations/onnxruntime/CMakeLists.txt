# The ONNX Runtime provider. It builds alone, as a wheel or on an installed Mortar, or as part of
# the dev build.
cmake_minimum_required(VERSION 3.22)
project(mortar_onnxruntime LANGUAGES CXX)

find_path(MORTAR_ONNXRUNTIME_DIR onnxruntime_ep_c_api.h
          HINTS ENV MORTAR_ONNXRUNTIME_DIR ENV CONDA_PREFIX
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session
                        onnxruntime onnxruntime/core/session
          DOC "The folder that holds ONNX Runtime's headers")
set(api_version 0)
if(MORTAR_ONNXRUNTIME_DIR)
  file(STRINGS ${MORTAR_ONNXRUNTIME_DIR}/onnxruntime_c_api.h line REGEX "define ORT_API_VERSION")
  string(REGEX MATCH "[0-9]+" api_version "${line}")
endif()
if(api_version LESS 24)
  message(FATAL_ERROR "The provider needs the headers of ONNX Runtime 1.24 or later, which its wheel "
          "lacks. Install conda-forge's onnxruntime-cpp, or unpack a release, and give that folder "
          "in the environment variable MORTAR_ONNXRUNTIME_DIR")
endif()

add_library(mortar_onnxruntime MODULE
  native/call.cc
  native/crossings.cc
  native/decomposed.cc
  native/factory.cc
  native/graph.cc
  native/memory.cc
  native/neighbours.cc
  native/norm.cc
  native/provider.cc
  native/quantize.cc
  native/rope.cc
  native/stream.cc)
set_target_properties(mortar_onnxruntime PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_features(mortar_onnxruntime PRIVATE cxx_std_20)
target_include_directories(mortar_onnxruntime SYSTEM PRIVATE ${MORTAR_ONNXRUNTIME_DIR})

if(SKBUILD)
  include(../../cmake/plug_in.cmake)
  mortar_install_in_wheel(mortar_onnxruntime onnxruntime)
elseif(PROJECT_IS_TOP_LEVEL)
  find_package(mortar REQUIRED)
  target_link_libraries(mortar_onnxruntime PRIVATE mortar::mortar)
  set_target_properties(mortar_onnxruntime PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  include(GNUInstallDirs)
  install(TARGETS mortar_onnxruntime LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
else()
  target_link_libraries(mortar_onnxruntime PRIVATE mortar::mortar)
  file(GLOB sources CONFIGURE_DEPENDS package/*.py)
  mortar_place_in_package(mortar_onnxruntime mortar/onnxruntime ${sources})
endif()
