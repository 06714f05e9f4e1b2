# Sets MORTAR_HAS_CUDA. By default the back end is built where a toolkit is found.
set(MORTAR_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set(MORTAR_CUDA_ARCHITECTURES "80;90" CACHE STRING "The cards to compile for. Newer ones get PTX")

set(mortar_cuda_kernels quantize gradients norm head any_head column_sums dequantize stats)

set(MORTAR_HAS_CUDA OFF)
if(MORTAR_CUDA STREQUAL "AUTO")
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT CMAKE_CROSSCOMPILING)
    find_package(CUDAToolkit 12 QUIET)
  endif()
elseif(MORTAR_CUDA)
  find_package(CUDAToolkit 12 REQUIRED)
endif()
if(MORTAR_CUDA AND CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  set(MORTAR_HAS_CUDA ON)
endif()
message(STATUS "Mortar's CUDA back end: ${MORTAR_HAS_CUDA}")
