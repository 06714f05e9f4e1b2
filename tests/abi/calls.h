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
  Array k_out{DType::f32, {2, 3, 8}};
  Array stats_out{DType::f32, {2, 3, 8}};
  Array parts = Array::of(DType::f32, {2, 2, 8}, {0});

  mortar_quant quant{
      .size = sizeof(quant), .dtype = MORTAR_INT8, .values = &codes_out, .scale = &scale_out};
  mortar_norm_args norm{.size = sizeof(norm), .x = &x, .weight = &row, .out = &out};
  mortar_quantize_args quantize{.size = sizeof(quantize), .x = &x, .quant = &quant};
  mortar_dequantize_args dequantize{
      .size = sizeof(dequantize), .values = &codes, .scale = &scale, .out = &out};
  mortar_apply_rope_args apply_rope{
      .size = sizeof(apply_rope), .x = &x, .cos = &row, .sin = &row, .out = &out};
  mortar_rope_rotate_args rotate{.size = sizeof(rotate),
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
  mortar_add_args add{.size = sizeof(add), .x = &x, .residual = &x, .out = &out};
  mortar_partial_stats_args partial{.size = sizeof(partial), .x = &x, .out = &stats_out};
  mortar_combine_stats_args combine{.size = sizeof(combine), .parts = &parts, .out = &cos_out};
  mortar_qk_norm_rope_args qk{.size = sizeof(qk),
                              .rope = rope.get(),
                              .q = &x,
                              .k = &x,
                              .positions = &positions,
                              .layout = MORTAR_LAYOUT_THD,
                              .norm = 1,
                              .q_out = &out,
                              .k_out = &k_out};
  Array product = Array::of(DType::int32, {2, 3, 8}, {1, 2, 3});
  mortar_rescale_args rescale{.size = sizeof(rescale),
                              .product = &product,
                              .x_scale = &scale,
                              .weight_scale = &row,
                              .out = &out};
  mortar_activate_args activate{.size = sizeof(activate), .x = &x, .up = &x, .out = &out};
  mortar_softmax_args softmax{.size = sizeof(softmax), .x = &x, .out = &out};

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
      {"rope", caller(mortar_rope_rotate, rotate), &rotate.x, "x", &x, &out, &rotate.size},
      {"tables", caller(mortar_rope_tables, tables), &tables.positions, "positions", &positions,
       &cos_out, &tables.size},
      {"add", caller(mortar_add, add), &add.x, "x", &x, &out, &add.size},
      {"partial_stats", caller(mortar_partial_stats, partial), &partial.x, "x", &x, &stats_out,
       &partial.size},
      {"combine_stats", caller(mortar_combine_stats, combine), &combine.parts, "parts", &parts,
       &cos_out, &combine.size},
      {"qk_norm_rope", caller(mortar_qk_norm_rope, qk), &qk.q, "q", &x, &out, &qk.size},
      {"rescale", caller(mortar_rescale, rescale), &rescale.product, "product", &product, &out,
       &rescale.size},
      {"activate", caller(mortar_activate, activate), &activate.x, "x", &x, &out, &activate.size},
      {"softmax", caller(mortar_softmax, softmax), &softmax.x, "x", &x, &out, &softmax.size},
  };

  // Each output's memory, as it was made.
  std::vector<Array> outputs = {out, codes_out, scale_out, cos_out, sin_out, k_out, stats_out};

  bool outputs_untouched() const {
    return std::ranges::all_of(
        outputs, [](const Array& output) { return output.slice(0, 0, 0).guards_intact(); });
  }
};

}  // namespace mortar::tools
