include(${PROJECT_SOURCE_DIR}/cmake/headers.cmake)
mortar_find_headers(cli11 cli11_dir
  HEADER CLI/CLI.hpp
  PACKAGE libcli11-dev
  URL https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
  SHA256 f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a
  INCLUDE include)
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0) # CLI11 is slow to optimise

add_executable(mortar_command
  check.cc
  info.cc
  main.cc
  rope.cc
  bench/race.cc
  bench/report.cc
  bench/run.cc
  bench/verify.cc
  bench/workloads.cc)
mortar_compile_quickly(mortar_command -O1)
target_include_directories(mortar_command PRIVATE .)
target_include_directories(mortar_command SYSTEM PRIVATE ${cli11_dir})
target_link_libraries(mortar_command PRIVATE mortar_checks mortar_problems mortar_core)
set_target_properties(mortar_command PROPERTIES
  OUTPUT_NAME mortar RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT SKBUILD)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(mortar_command PROPERTIES INSTALL_RPATH ${mortar_origin}/${bin_to_lib})
  install(TARGETS mortar_command)
endif()
