# The fuzz preset instruments everything, so these only link libFuzzer's main.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM sources config.cc)
add_executable(fuzz_arguments ${sources})
add_executable(fuzz_config config.cc)
foreach(target fuzz_arguments fuzz_config)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE mortar::mortar)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
endforeach()
# Which branches the harness takes says nothing of Mortar, and counting them is most of a run's time.
set_source_files_properties(operands.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
# Optimising the instrumented vector kernels takes Clang many minutes.
if(TARGET mortar_avx2 AND CMAKE_CXX_FLAGS_RELEASE MATCHES "fuzzer")
  target_compile_options(mortar_avx2 PRIVATE -O0)
endif()
