# The one list of the shaders. Each is compiled with and without the optional features that it uses.
# From the list come the enum `Shader`, and the source that embeds them.
file(GLOB included CONFIGURE_DEPENDS shaders/*.glsl shaders/*.h)

# abi.glsl has the C ABI's enumerators.
set(abi ${PROJECT_SOURCE_DIR}/include/mortar/mortar.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${abi})
file(READ ${abi} header)
string(REGEX MATCHALL "MORTAR_[A-Z0-9_]+ = [0-9]+" constants "${header}")
list(JOIN constants ",\n  " constants)
file(CONFIGURE OUTPUT abi.glsl CONTENT "const uint ${constants};\n")
list(APPEND included ${CMAKE_CURRENT_BINARY_DIR}/abi.glsl)

# Any further arguments go to glslang.
macro(mortar_add_shader name source features)
  string(APPEND enumerators "${name}, ")
  string(APPEND names "\"${name}\", ")
  foreach(small_storage 0 1)
    foreach(subgroups 0 1)
      set(module ${name})
      set(defines ${ARGN})
      foreach(feature ${features})
        string(TOUPPER ${feature} macro_name)
        list(APPEND defines -D${macro_name}=${${feature}})
        string(APPEND module _${${feature}})
      endforeach()
      string(APPEND modules "${module}, ")
      set(words ${CMAKE_CURRENT_BINARY_DIR}/${module}.inc)
      if(NOT words IN_LIST all_words)
        add_custom_command(OUTPUT ${words}
          COMMAND ${MORTAR_GLSLANG} --quiet --target-env vulkan1.1 -g0 ${defines} -x -o ${words}
                  -I${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/shaders/${source}
          DEPENDS shaders/${source} ${included} COMMENT "Compiling shader ${module}" VERBATIM)
        list(APPEND all_words ${words})
        string(APPEND arrays "const uint32_t ${module}[] = {\n#include \"${module}.inc\"\n};\n")
      endif()
    endforeach()
  endforeach()
endmacro()

# The three endings of one form of the row pipeline. The form Gated is compiled with -DGATED=1, and
# is kGatedRow in C++.
macro(mortar_add_row_shaders form floats codes blocks)
  string(TOUPPER -D${form}=1 define)
  mortar_add_shader(${floats} norm.comp small_storage ${define})
  mortar_add_shader(${codes} quantize.comp "small_storage;subgroups" ${define})
  mortar_add_shader(${blocks} quantize_blocks.comp small_storage ${define})
  string(APPEND row_shaders
    "constexpr RowShaders k${form}Row{Shader::${floats}, Shader::${codes}, Shader::${blocks}};\n")
endmacro()

mortar_add_row_shaders(Plain norm quantize blocks)
mortar_add_row_shaders(Scaled scaled_norm scaled_quantize scaled_blocks)
mortar_add_row_shaders(Gated gated_norm gated_quantize gated_blocks)
mortar_add_row_shaders(Activated activate activate_quantize activate_blocks)
mortar_add_shader(padding padding.comp small_storage)
mortar_add_shader(rescale rescale.comp small_storage)
mortar_add_shader(softmax softmax.comp small_storage)
mortar_add_shader(loss loss.comp "")
mortar_add_shader(dequantize dequantize.comp small_storage)
mortar_add_shader(combine combine.comp "")
mortar_add_shader(head head.comp small_storage)
mortar_add_shader(unzip unzip.comp small_storage)
mortar_add_shader(scatter scatter.comp small_storage)
mortar_add_shader(tables tables.comp small_storage)
mortar_add_shader(from_image images.comp subgroups -DFROM_IMAGE=1)
mortar_add_shader(to_images images.comp subgroups -DTO_IMAGES=1)
mortar_add_shader(between_images images.comp subgroups -DFROM_IMAGE=1 -DTO_IMAGES=1)

add_custom_target(mortar_vulkan_shaders DEPENDS ${all_words})
configure_file(shaders.h.in generated/backends/vulkan/shaders.h @ONLY)
configure_file(shaders.cc.in shaders.cc @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/shaders.cc PROPERTIES OBJECT_DEPENDS "${all_words}")
