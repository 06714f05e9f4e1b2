# Compiles each file of kernels/ to a fat binary, and generates the source that embeds them.

# As on the CPU, every fused multiply-add is written out.
set(flags -std=c++20 --expt-relaxed-constexpr -fmad=false -Xfatbin=-compress-all
          -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include -ccbin ${CMAKE_CXX_COMPILER})
if(MORTAR_TESTS)
  list(APPEND flags -Werror=all-warnings -Xptxas=-warn-spills,-Werror)
endif()
set(architectures ${MORTAR_CUDA_ARCHITECTURES})
list(SORT architectures COMPARE NATURAL)
foreach(architecture IN LISTS architectures)
  if(NOT architecture MATCHES "^[0-9]+$")
    message(FATAL_ERROR "MORTAR_CUDA_ARCHITECTURES must list numbers such as 90, got ${architecture}")
  endif()
  list(APPEND flags -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()

set(images "")
if(architectures)
  list(GET architectures -1 newest)
  list(APPEND flags -gencode=arch=compute_${newest},code=compute_${newest})
  foreach(name IN LISTS mortar_cuda_kernels)
    set(image ${CMAKE_CURRENT_BINARY_DIR}/${name}.fatbin)
    add_custom_command(OUTPUT ${image}
      COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} -Xfatbin=--ident=${name} -MD -MF ${image}.d -fatbin -o ${image}
              ${CMAKE_CURRENT_SOURCE_DIR}/kernels/${name}.cu
      DEPENDS kernels/${name}.cu DEPFILE ${image}.d COMMENT "Compiling CUDA kernels ${name}.cu" VERBATIM)
    list(APPEND images ${image})
    string(APPEND embedded "MORTAR_EMBED(mortar_image_${name}, \"${image}\");\n")
    string(APPEND addresses "{\"${name}\", mortar_image_${name}}, ")
  endforeach()
else()
  # Only the emulator accepts a file's name for its image. It finds that name in a real one too.
  list(TRANSFORM mortar_cuda_kernels REPLACE ".+" [[{"\0", "\0"}]] OUTPUT_VARIABLE addresses)
  list(JOIN addresses ", " addresses)
  set(architectures 0)
endif()
list(JOIN architectures ", " numbers)
add_custom_target(mortar_cuda_images DEPENDS ${images})
configure_file(images.cc.in images.cc @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/images.cc PROPERTIES OBJECT_DEPENDS "${images}")
