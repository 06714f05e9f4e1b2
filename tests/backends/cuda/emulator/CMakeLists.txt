find_package(Boost REQUIRED COMPONENTS context)

add_library(mortar_emulated_headers INTERFACE)
target_include_directories(mortar_emulated_headers
  INTERFACE .. ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_include_directories(mortar_emulated_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(mortar_emulated_headers INTERFACE $<$<BOOL:${MORTAR_SANITIZE}>:MORTAR_SANITIZE>)
# nvcc allows the aliasing. Without the CPU's own instruction, every fmaf is a call.
target_compile_options(mortar_emulated_headers INTERFACE -fno-strict-aliasing -Wno-unknown-pragmas -march=native)

add_library(mortar_emulated_threads OBJECT threads.cc)
target_link_libraries(mortar_emulated_threads PUBLIC mortar_emulated_headers Boost::context)

add_library(mortar_emulator SHARED backlog.cc driver.cc memory.cc modules.cc)
target_link_libraries(mortar_emulator PRIVATE mortar_emulated_threads ${CMAKE_DL_LIBS})
# With the driver's soname, other libraries in the process would take it for the driver.
set_target_properties(mortar_emulator PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 NO_SONAME ON)
target_link_options(mortar_emulator PRIVATE LINKER:-soname,mortar_emulator)

# Each file of kernels is a library beside it, so that a module has only its own.
add_custom_target(mortar_emulated_kernels)
foreach(name IN LISTS mortar_cuda_kernels)
  set(file ${PROJECT_SOURCE_DIR}/src/backends/cuda/kernels/${name}.cu)
  set_source_files_properties(${file} PROPERTIES
    LANGUAGE CXX COMPILE_OPTIONS "-O1;-include;emulator/builtins.h")
  add_library(mortar_emulated_${name} MODULE ${file})
  target_link_libraries(mortar_emulated_${name} PRIVATE mortar_emulated_headers mortar_emulator)
  set_target_properties(mortar_emulated_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name})
  add_dependencies(mortar_emulated_kernels mortar_emulated_${name})
endforeach()
