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
  native/operations.cc
  native/rope.cc
  native/sharding.cc)
target_include_directories(_core PRIVATE ../src) # for bindings/ alone
target_link_libraries(_core PRIVATE mortar::mortar Python::NumPy)
target_compile_definitions(_core PRIVATE NPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION)

# The build tree holds the package and its plug-ins too, for PYTHONPATH=build/dev/python: a target,
# and links to the files that follow.
function(mortar_place_in_package target folder)
  set(package ${CMAKE_BINARY_DIR}/${folder})
  if(DEFINED mortar_BINARY_DIR)
    set(package ${mortar_BINARY_DIR}/python/${folder})
  endif()
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  foreach(file ${ARGN})
    cmake_path(GET file FILENAME name)
    file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
  endforeach()
endfunction()

if(SKBUILD)
  set_target_properties(_core mortar_command PROPERTIES INSTALL_RPATH ${mortar_origin})
  install(TARGETS _core mortar mortar_command LIBRARY DESTINATION mortar RUNTIME DESTINATION mortar)
else()
  file(GLOB sources CONFIGURE_DEPENDS mortar/*.py)
  mortar_place_in_package(_core mortar ${sources} ${PROJECT_BINARY_DIR}/bin/mortar)
endif()
