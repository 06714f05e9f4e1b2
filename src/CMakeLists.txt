find_package(Threads REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/highway.cmake)

add_library(mortar_core OBJECT core/cpu_count.cc core/pool.cc)
target_include_directories(mortar_core PRIVATE .)
target_link_libraries(mortar_core PUBLIC Threads::Threads)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  api/*.cc backends/cpu/*.cc backends/reference/*.cc ops/*.cc)
add_library(mortar ${sources} $<TARGET_OBJECTS:mortar_core>)
add_library(mortar::mortar ALIAS mortar)
add_subdirectory(backends/cuda)
add_subdirectory(backends/vulkan)
add_subdirectory(config)
target_include_directories(mortar
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE .)
target_link_libraries(mortar PRIVATE Threads::Threads)
set_target_properties(mortar PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(BUILD_SHARED_LIBS AND NOT APPLE)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  target_link_options(mortar PRIVATE LINKER:--version-script=${exports})
  set_target_properties(mortar PROPERTIES LINK_DEPENDS ${exports})
endif()
if(MORTAR_TESTS) # libabigail reads the ABI's types from the entry points' debug information
  get_target_property(entry_points mortar SOURCES)
  list(FILTER entry_points INCLUDE REGEX "^api/")
  set_source_files_properties(${entry_points} PROPERTIES COMPILE_OPTIONS -g)
endif()
if(NOT SKBUILD) # a wheel can't hold the symbolic links
  set_target_properties(mortar PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1)
endif()

# Their arithmetic is long chains, which a core overlaps only if their steps come in turn.
set_source_files_properties(backends/cpu/simd/activation.cc backends/cpu/simd/softmax.cc PROPERTIES
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

set(MORTAR_ISAS avx512 avx2 sve neon CACHE STRING "The instruction sets to build beside portable")

set(runs_avx512 OFF)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND (MORTAR_NATIVE OR MORTAR_SANITIZE) AND NOT CMAKE_CROSSCOMPILING)
  include(CheckCXXSourceRuns)
  check_cxx_source_runs([[int main() { return !__builtin_cpu_supports("avx512bw"); }]] MORTAR_CPU_RUNS_AVX512)
  set(runs_avx512 ${MORTAR_CPU_RUNS_AVX512})
endif()
if(MORTAR_NATIVE)
  if(NOT runs_avx512)
    list(REMOVE_ITEM MORTAR_ISAS avx512)
  elseif(avx512 IN_LIST MORTAR_ISAS)
    list(REMOVE_ITEM MORTAR_ISAS avx2)
  endif()
  # The files of a folder share most of their headers and templates.
  set_target_properties(mortar PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(folder api ops config backends/cpu)
    file(GLOB files ${folder}/*.cc)
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${files} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endif()

function(mortar_add_kernels isa highway_target)
  if(NOT isa STREQUAL "portable" AND NOT isa IN_LIST MORTAR_ISAS)
    return()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS backends/cpu/simd/*.cc)
  add_library(mortar_${isa} OBJECT ${sources})
  target_include_directories(mortar_${isa} PRIVATE . ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(mortar_${isa} PRIVATE mortar_highway)
  target_compile_definitions(mortar_${isa} PRIVATE
    MORTAR_KERNELS=kernels_${isa} HWY_BASELINE_TARGETS=${highway_target})
  target_compile_options(mortar_${isa} PRIVATE -fno-strict-aliasing) # floats are moved as integers
  target_sources(mortar PRIVATE $<TARGET_OBJECTS:mortar_${isa}>)
  string(TOUPPER ${isa} upper)
  target_compile_definitions(mortar PRIVATE MORTAR_HAS_${upper})
  # GCC would build each integer constant again inside the loops, from a general register.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND isa MATCHES "^avx")
    target_compile_options(mortar_${isa} PRIVATE -mtune-ctrl=^inter_unit_moves_to_vec)
  endif()
  # The portable kernels, which have the same scopes, keep this check. It is slow to compile.
  if(MORTAR_SANITIZE AND NOT isa STREQUAL "portable")
    target_compile_options(mortar_${isa} PRIVATE -fno-sanitize-address-use-after-scope)
  endif()
  # Sanitizers see only code that runs, and the kernels take minutes to instrument.
  if(MORTAR_SANITIZE AND isa STREQUAL "avx512" AND NOT runs_avx512 AND NOT CMAKE_CROSSCOMPILING)
    target_compile_options(mortar_${isa} PRIVATE -fno-sanitize=all -O0)
  endif()
  if(MORTAR_NATIVE AND isa STREQUAL "portable" AND MORTAR_ISAS) # then they only serve the checks
    target_compile_options(mortar_${isa} PRIVATE -O1)
  endif()
endfunction()

mortar_add_kernels(portable HWY_SCALAR)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  mortar_add_kernels(avx2 HWY_AVX2)
  mortar_add_kernels(avx512 HWY_AVX3)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  mortar_add_kernels(neon HWY_NEON)
  # Highway can switch SVE on for single functions only with GCC.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
    mortar_add_kernels(sve HWY_SVE)
  endif()
endif()
