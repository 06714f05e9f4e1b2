find_package(Boost REQUIRED COMPONENTS context)

add_library(mortar_emulated_threads OBJECT threads.cc)
target_include_directories(mortar_emulated_threads
  PUBLIC .. ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_include_directories(mortar_emulated_threads SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(mortar_emulated_threads PUBLIC Boost::context)
target_compile_definitions(mortar_emulated_threads PUBLIC $<$<BOOL:${MORTAR_SANITIZE}>:MORTAR_SANITIZE>)
# nvcc allows the aliasing. Without the CPU's own instruction, every fmaf is a call.
target_compile_options(mortar_emulated_threads PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas -march=native)

list(TRANSFORM mortar_cuda_kernels REPLACE ".+" ${PROJECT_SOURCE_DIR}/src/backends/cuda/kernels/\\0.cu
     OUTPUT_VARIABLE kernels)
set_source_files_properties(${kernels} PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "-O1;-include;emulator/builtins.h")

add_library(mortar_emulator SHARED backlog.cc driver.cc memory.cc modules.cc ${kernels})
target_link_libraries(mortar_emulator PRIVATE mortar_emulated_threads ${CMAKE_DL_LIBS})
# With a soname, other libraries in the process would take it for the driver.
set_target_properties(mortar_emulator PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 NO_SONAME ON)
