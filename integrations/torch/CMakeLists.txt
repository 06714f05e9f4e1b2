# The PyTorch plug-in. It builds alone, on Mortar's headers, or as part of the dev build.
cmake_minimum_required(VERSION 3.22)
project(mortar_torch LANGUAGES CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE torch_dir OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT EXISTS "${torch_dir}/include/torch/csrc/stable/c/shim.h")
  message(FATAL_ERROR "The plug-in needs PyTorch 2.10 or later in ${Python_EXECUTABLE}")
endif()
find_library(torch_cpu torch_cpu PATHS ${torch_dir}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(torch_all torch PATHS ${torch_dir}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)

# Mortar's own symbols come from the base package, which is loaded first.
add_library(mortar_torch MODULE
  native/devices.cc
  native/operators.cc
  native/options.cc
  native/tensors.cc)
set_target_properties(mortar_torch PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_features(mortar_torch PRIVATE cxx_std_20)
target_compile_definitions(mortar_torch PRIVATE TORCH_TARGET_VERSION=0x020A000000000000) # 2.10
target_include_directories(mortar_torch PRIVATE ../../include ../../src)
target_include_directories(mortar_torch SYSTEM PRIVATE ${torch_dir}/include)
# Every PyTorch has libtorch. Where it has CUDA, that brings the one weak symbol of devices.cc.
target_link_libraries(mortar_torch PRIVATE ${torch_cpu} -Wl,--no-as-needed ${torch_all})

if(PROJECT_IS_TOP_LEVEL)
  install(TARGETS mortar_torch LIBRARY DESTINATION mortar/torch)
  install(DIRECTORY package/ DESTINATION mortar/torch FILES_MATCHING PATTERN *.py
          PATTERN __pycache__ EXCLUDE)
else()
  file(GLOB sources CONFIGURE_DEPENDS package/*.py package/_patch)
  mortar_place_in_package(mortar_torch mortar/torch ${sources})
endif()
