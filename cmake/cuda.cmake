# Sets MORTAR_HAS_CUDA. By default the back end is built where a toolkit is found that can compile.
set(MORTAR_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set(default_architectures 80 90)
if(DEFINED ENV{MORTAR_CUDA_ARCHITECTURES})
  set(default_architectures $ENV{MORTAR_CUDA_ARCHITECTURES})
endif()
set(MORTAR_CUDA_ARCHITECTURES "${default_architectures}" CACHE STRING "The cards to compile for. Newer ones get PTX")

set(mortar_cuda_kernels quantize gradients norm head gated softmax gated_gradients activation any_head
                        column_sums dequantize rescale stats)

# Compiles a small kernel with the headers that the real ones need, and gives what nvcc said if that
# fails. It takes seconds, so a success is remembered.
function(mortar_try_nvcc architectures refusal)
  list(FILTER architectures INCLUDE REGEX "^[0-9]+$") # images.cmake refuses the rest
  list(TRANSFORM architectures REPLACE ".+" "-gencode=arch=compute_\\0,code=sm_\\0")
  set(trial ${PROJECT_BINARY_DIR}/CMakeFiles/mortar_trial)
  set(command ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -ccbin ${CMAKE_CXX_COMPILER} ${architectures}
              -fatbin -o ${trial}.fatbin ${trial}.cu)
  string(MD5 key "${command} ${CUDAToolkit_VERSION} ${CMAKE_CXX_COMPILER_VERSION}")
  set(${refusal} "" PARENT_SCOPE)
  if(MORTAR_NVCC_PASSED_${key})
    return()
  endif()
  file(WRITE ${trial}.cu [[
    #include <cuda_fp8.h>
    #include <algorithm>
    __global__ void trial(__nv_fp8_e4m3* out, const __grid_constant__ float x) { *out = __nv_fp8_e4m3(x); }
  ]])
  execute_process(COMMAND ${command} RESULT_VARIABLE status OUTPUT_VARIABLE said ERROR_VARIABLE said)
  if(status EQUAL 0)
    set(MORTAR_NVCC_PASSED_${key} ON CACHE INTERNAL "")
  else()
    set(${refusal} "${CUDAToolkit_NVCC_EXECUTABLE} failed a trial compile (${status}):\n${said}" PARENT_SCOPE)
  endif()
endfunction()

function(mortar_find_local_cards result)
  find_program(MORTAR_CUDA_QUERY __nvcc_device_query HINTS ${CUDAToolkit_BIN_DIR}
               DOC "The program that prints this machine's CUDA architectures, or OFF for none")
  set(${result} "" PARENT_SCOPE)
  if(CMAKE_CROSSCOMPILING OR NOT MORTAR_CUDA_QUERY)
    return()
  endif()
  execute_process(COMMAND ${MORTAR_CUDA_QUERY} RESULT_VARIABLE status OUTPUT_VARIABLE printed
                  ERROR_QUIET TIMEOUT 60)
  if(status EQUAL 0)
    string(REGEX MATCHALL "[0-9]+" cards "${printed}")
    list(REMOVE_DUPLICATES cards)
    set(${result} ${cards} PARENT_SCOPE)
  endif()
endfunction()

# Otherwise a card would run an older one's code, without its own instructions, or compile all the
# PTX when it is opened. The list is extended for this run alone, so the cache keeps the user's.
function(mortar_add_cards cards)
  list(REMOVE_ITEM cards ${MORTAR_CUDA_ARCHITECTURES})
  foreach(card IN LISTS cards)
    mortar_try_nvcc(${card} refusal)
    if(refusal)
      message(STATUS "This machine's sm_${card} card gets no machine code, since ${refusal}")
    else()
      list(APPEND MORTAR_CUDA_ARCHITECTURES ${card})
    endif()
  endforeach()
  set(MORTAR_CUDA_ARCHITECTURES ${MORTAR_CUDA_ARCHITECTURES} PARENT_SCOPE)
endfunction()

set(MORTAR_HAS_CUDA OFF)
if(MORTAR_CUDA STREQUAL "AUTO")
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING)
    find_package(CUDAToolkit 12 QUIET)
  endif()
elseif(MORTAR_CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
endif()
if(CUDAToolkit_FOUND)
  mortar_find_local_cards(local_cards)
endif()
if(MORTAR_NATIVE AND MORTAR_CUDA STREQUAL "AUTO" AND NOT local_cards)
  # There is no card to compile for.
elseif(MORTAR_CUDA AND CUDAToolkit_FOUND)
  set(refusal "")
  if(NOT CUDAToolkit_NVCC_EXECUTABLE)
    set(refusal "the CUDA toolkit has no nvcc")
  elseif(MORTAR_CUDA_ARCHITECTURES) # a build for the emulator alone runs no nvcc
    mortar_try_nvcc("${MORTAR_CUDA_ARCHITECTURES}" refusal)
  endif()
  if(NOT refusal)
    set(MORTAR_HAS_CUDA ON)
  elseif(MORTAR_CUDA STREQUAL "AUTO")
    message(WARNING "Mortar leaves its CUDA back end out, since ${refusal}")
  else()
    message(FATAL_ERROR "MORTAR_CUDA is ${MORTAR_CUDA}, but ${refusal}")
  endif()
endif()
if(MORTAR_HAS_CUDA AND MORTAR_CUDA_ARCHITECTURES)
  mortar_add_cards("${local_cards}")
endif()
message(STATUS "Mortar's CUDA back end: ${MORTAR_HAS_CUDA}")
