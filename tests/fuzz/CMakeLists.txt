# The fuzz preset instruments everything, so these only link libFuzzer's main.
add_executable(fuzz_arguments arguments.cc call.cc heads.cc operands.cc quantizers.cc rows.cc)
add_executable(fuzz_config config.cc)
foreach(target fuzz_arguments fuzz_config)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE mortar::mortar)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
endforeach()
# Which branches the harness takes says nothing of Mortar, and counting them is most of a run's time.
set_source_files_properties(operands.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
