// A valid call of each C operation, for a test to break.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "problems/array.h"

namespace mortar::tools {

struct Calls {
  Context context;
  Rope rope{{.head_dim = 8}};
  mortar_error error{};
  mortar_launch launch{sizeof(launch)};

  Array x = Array::of(DType::f32, {2, 3, 8}, {1, 2, 3});
  Array row = Array::of(DType::f32, {8}, {0.5});
  Array positions = Array::of(DType::int32, {2}, {0, 1});
  Array codes = Array::of(DType::int8, {2, 3, 8}, {1, 2, 3});
  Array out{DType::f32, {2, 3, 8}};
  Array codes_out{DType::int8, {2, 3, 8}};
  Array scale_out{DType::f32, {2, 3, 1}};
  Array cos_out{DType::f32, {2, 8}};
  Array sin_out{DType::f32, {2, 8}};
  Array scale = Array::of(DType::f32, {2, 3, 1}, {2});

  mortar_quant quant{
      .size = sizeof(quant), .dtype = MORTAR_INT8, .values = &codes_out, .scale = &scale_out};
  mortar_norm_args norm{.size = sizeof(norm), .x = &x, .weight = &row, .out = &out};
  mortar_quantize_args quantize{.size = sizeof(quantize), .x = &x, .quant = &quant};
  mortar_dequantize_args dequantize{
      .size = sizeof(dequantize), .values = &codes, .scale = &scale, .out = &out};
  mortar_apply_rope_args apply_rope{
      .size = sizeof(apply_rope), .x = &x, .cos = &row, .sin = &row, .out = &out};
  mortar_rotate_args rotate{.size = sizeof(rotate),
                            .rope = rope.get(),
                            .x = &x,
                            .positions = &positions,
                            .layout = MORTAR_LAYOUT_THD,
                            .out = &out};
  mortar_rope_tables_args tables{.size = sizeof(tables),
                                 .rope = rope.get(),
                                 .positions = &positions,
                                 .cos = &cos_out,
                                 .sin = &sin_out};

  struct Operation {
    std::string name;
    std::function<mortar_status()> call;
    const mortar_tensor** input;  // the first, under the name `input_name`
    std::string input_name;
    Array* input_array;
    Array* output;
    size_t* size;
  };

  template <class Args>
  std::function<mortar_status()> caller(mortar_status (*function)(const mortar_context*,
                                                                  const Args*, const mortar_launch*,
                                                                  mortar_error*),
                                        const Args& args) {
    return [this, function, &args] { return function(context.get(), &args, &launch, &error); };
  }

  std::vector<Operation> operations = {
      {"rms_norm", caller(mortar_norm, norm), &norm.x, "x", &x, &out, &norm.size},
      {"quantize", caller(mortar_quantize, quantize), &quantize.x, "x", &x, &codes_out,
       &quantize.size},
      {"dequantize", caller(mortar_dequantize, dequantize), &dequantize.values, "values", &codes,
       &out, &dequantize.size},
      {"apply_rope", caller(mortar_apply_rope, apply_rope), &apply_rope.x, "x", &x, &out,
       &apply_rope.size},
      {"rope", caller(mortar_rotate, rotate), &rotate.x, "x", &x, &out, &rotate.size},
      {"tables", caller(mortar_rope_tables, tables), &tables.positions, "positions", &positions,
       &cos_out, &tables.size},
  };

  // Each output's memory, as it was made.
  std::vector<Array> outputs = {out, codes_out, scale_out, cos_out, sin_out};

  bool outputs_untouched() const {
    return std::ranges::all_of(
        outputs, [](const Array& output) { return output.slice(0, 0, 0).guards_intact(); });
  }
};

}  // namespace mortar::tools
