// The row pipeline up to its store or its quantiser, in the form that shaders.cmake has chosen.
// Each form has an output y, and
//
//   Measure begin_row(Row)                          all that needs the whole row
//   vec4 value_of(Row, Measure, Span, bool rounds)  a chunk, rounded to kValueType if asked
#include "call.glsl"
#include "operands.glsl"
#if ACTIVATED
#include "activation.glsl"
#else
#include "row.glsl"
#endif
