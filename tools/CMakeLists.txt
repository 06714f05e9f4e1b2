add_library(mortar_problems STATIC
  problems/array.cc
  problems/compare.cc
  problems/families.cc
  problems/fusions.cc
  problems/gradients.cc
  problems/mirror.cc
  problems/problem.cc
  problems/random.cc
  problems/splits.cc)
if(MORTAR_SANITIZE) # drawing values is much of a check's time, and is not what is checked
  set_source_files_properties(problems/random.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
endif()
# Of src/, the tools use only core/: the scalar formats, and the pool for the benchmark's copy.
target_include_directories(mortar_problems PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(mortar_problems PUBLIC mortar::mortar)

include(${PROJECT_SOURCE_DIR}/cmake/headers.cmake)
mortar_find_headers(cli11 cli11_dir
  HEADER CLI/CLI.hpp
  PACKAGE libcli11-dev
  URL https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
  SHA256 f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a
  INCLUDE include)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0) # CLI11 is slow to optimise

add_executable(mortar_command
  info.cc
  main.cc
  rope.cc
  bench/race.cc
  bench/run.cc
  bench/workloads.cc
  check/accuracy.cc
  check/cases.cc
  check/float_state.cc
  check/fusions.cc
  check/gradients.cc
  check/invariance.cc
  check/quantizer.cc
  check/run.cc
  check/sizes.cc
  check/splits.cc
  check/suite.cc)
target_include_directories(mortar_command SYSTEM PRIVATE ${cli11_dir})
target_link_libraries(mortar_command PRIVATE mortar_problems mortar_core)
set_target_properties(mortar_command PROPERTIES
  OUTPUT_NAME mortar RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT SKBUILD)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(mortar_command PROPERTIES INSTALL_RPATH ${mortar_origin}/${bin_to_lib})
  install(TARGETS mortar_command)
endif()
