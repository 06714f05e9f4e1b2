// Each draws the arguments of some C functions, and calls one.
#pragma once

#include "call.h"

namespace mortar::fuzz {

void norm(Call& call);
void norm_backward(Call& call);
void add(Call& call);
void add_backward(Call& call);
void activate(Call& call);
void activate_backward(Call& call);
void softmax(Call& call);
void softmax_backward(Call& call);
void cross_entropy(Call& call);
void cross_entropy_backward(Call& call);
void quantize(Call& call);
void dequantize(Call& call);
void rescale(Call& call);
void partial_stats(Call& call);
void combine_stats(Call& call);

void apply_rope(Call& call);
void rope(Call& call);
void rope_tables(Call& call);
void qk_norm_rope(Call& call);
void qk_norm_rope_backward(Call& call);
void write_cache(Call& call);

// For rows of this shape, with its outputs.
const mortar_quant* quant(Call& call, const Shape& shape);

}  // namespace mortar::fuzz
