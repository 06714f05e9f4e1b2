// Each row's scale and zero point, from or to images. A workgroup takes the four rows of one texel
// of the results, one after another.
#version 450
#extension GL_GOOGLE_include_directive : require
#extension GL_EXT_samplerless_texture_functions : require
#include "call.glsl"
#include "operands.glsl"
#include "wide.glsl"
#include "qparams.glsl"

#if FROM_IMAGE
layout(binding = kInputImage) uniform texture3D x_image;

vec4 load(uint row, Span span) {
  uint height = textureSize(x_image, 0).y;
  row += call.first_row;
  vec4 texel = texelFetch(x_image, ivec3(span.column / kChunk, row % height, row / height), 0);
  return mix(vec4(0), texel, columns_in(span));
}
#else
INPUT(x, kInput)

vec4 load(uint row, Span span) { return x_load(line_of(kInput, Row(ivec3(0, 0, row), 0)), span); }
#endif

#if TO_IMAGES
layout(binding = kScaleImage, rgba32f) writeonly uniform image3D scale_image;
layout(binding = kZeroImage, rgba32f) writeonly uniform image3D zero_image;

ivec3 texel_in(ivec3 size) {
  int texel = int(workgroup() + call.first_row / 4);
  return ivec3(texel % size.x, texel / size.x % size.y, texel / size.x / size.y);
}

void store(vec4 scales, vec4 zeros) {
  imageStore(scale_image, texel_in(imageSize(scale_image)), scales);
  imageStore(zero_image, texel_in(imageSize(zero_image)), zeros);
}
#else
WORDS(writeonly, scale, kScale)
WORDS(writeonly, zero, kZero)

void store(vec4 scales, vec4 zeros) {
  for (uint i = 0; i < 4 && 4 * workgroup() + i < call.inner; ++i) {
    Row row = Row(ivec3(0, 0, 4 * workgroup() + i), 0);
    scale_words[word_of(kScale, row, 0)] = floatBitsToUint(scales[i]);
    zero_words[word_of(kZero, row, 0)] = floatBitsToUint(zeros[i]);
  }
}
#endif

void main() {
  if (4 * workgroup() >= call.inner) return;
  vec4 scales = vec4(0);
  vec4 zeros = vec4(0);
  for (uint i = 0; i < 4 && 4 * workgroup() + i < call.inner; ++i) {
    uvec2 extent = uvec2(0);
    for (uint column = gl_LocalInvocationIndex * kChunk; column < call.width;
         column += kWorkgroup * kChunk) {
      extent = widened(extent, load(4 * workgroup() + i, span_of(column, call.width)));
    }
    QParams params = choose_qparams(group_range(extent));
    scales[i] = params.scale;
    zeros[i] = params.zero;
  }
  if (gl_LocalInvocationIndex == 0) store(scales, zeros);
}
