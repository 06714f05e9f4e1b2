# llama.cpp, the plug-in, and the programs that test and time them. scripts/check-ggml drives it.
cmake_minimum_required(VERSION 3.22)
project(mortar_ggml_tests LANGUAGES C CXX)

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_subdirectory(${LLAMA_CPP_DIR} llama.cpp EXCLUDE_FROM_ALL)

add_executable(test-backend-ops ${LLAMA_CPP_DIR}/tests/test-backend-ops.cpp)
target_link_libraries(test-backend-ops PRIVATE ggml)
target_compile_features(test-backend-ops PRIVATE cxx_std_17)

add_subdirectory(../../integrations/ggml plugin)

add_executable(perplexity perplexity.cc)
add_executable(bench EXCLUDE_FROM_ALL ../../bench/ggml/llama_cpp.cc)
foreach(program perplexity bench)
  target_compile_features(${program} PRIVATE cxx_std_20)
  target_compile_options(${program} PRIVATE -Wall -Wextra)
  target_include_directories(${program} PRIVATE .)
  target_include_directories(${program} SYSTEM PRIVATE
                             ${LLAMA_CPP_DIR}/include ${LLAMA_CPP_DIR}/ggml/include)
  target_link_libraries(${program} PRIVATE llama)
endforeach()

# Without a build type, only the files where the tests spend their time are optimised.
if(CMAKE_BUILD_TYPE STREQUAL "None")
  set(ggml ${LLAMA_CPP_DIR}/ggml/src)
  set_source_files_properties(${ggml}/ggml.c ${ggml}/ggml-cpu/ggml-cpu.c ${ggml}/ggml-cpu/vec.cpp
                              TARGET_DIRECTORY ggml-base ggml-cpu PROPERTIES COMPILE_OPTIONS -O2)
  target_compile_options(test-backend-ops PRIVATE -O1)

  # libllama compiles several times faster in two pieces. Three files have names that clash.
  foreach(group src src/models)
    file(GLOB files ${LLAMA_CPP_DIR}/${group}/*.cpp)
    list(FILTER files EXCLUDE REGEX "(llama-kv-cache-dsv4|glm5-next|modern-bert).cpp")
    cmake_path(GET group FILENAME name)
    set_source_files_properties(${files} TARGET_DIRECTORY llama
                                PROPERTIES UNITY_GROUP ${name} SKIP_UNITY_BUILD_INCLUSION OFF)
  endforeach()
  set_target_properties(llama PROPERTIES UNITY_BUILD_MODE GROUP)
endif()
