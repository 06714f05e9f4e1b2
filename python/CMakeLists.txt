# The Python package: part of Mortar's build, or alone on a library that was built elsewhere.
if(NOT TARGET mortar::mortar)
  cmake_minimum_required(VERSION 3.22)
  project(mortar_python LANGUAGES CXX)
  find_library(MORTAR_LIBRARY mortar REQUIRED)
  add_library(mortar::mortar SHARED IMPORTED)
  set_target_properties(mortar::mortar PROPERTIES
    IMPORTED_LOCATION ${MORTAR_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/../include
    INTERFACE_COMPILE_FEATURES cxx_std_20)
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  native/arrays.cc
  native/module.cc
  native/norm.cc
  native/qkv.cc
  native/quantize.cc
  native/rope.cc
  native/sharding.cc
  native/stats.cc)
target_link_libraries(_core PRIVATE mortar::mortar Python::NumPy)
target_compile_definitions(_core PRIVATE NPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION)

if(SKBUILD)
  set_target_properties(_core mortar_command PROPERTIES INSTALL_RPATH ${mortar_origin})
  install(TARGETS _core mortar mortar_command LIBRARY DESTINATION mortar RUNTIME DESTINATION mortar)
else()
  # The build tree holds the package too, as links to its sources, for PYTHONPATH=build/dev/python.
  set(package ${CMAKE_CURRENT_BINARY_DIR}/mortar)
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  file(GLOB sources CONFIGURE_DEPENDS mortar/*.py)
  foreach(source ${sources} ${PROJECT_BINARY_DIR}/bin/mortar)
    cmake_path(GET source FILENAME name)
    file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
