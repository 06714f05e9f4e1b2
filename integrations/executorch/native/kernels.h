// The kernels. Each throws an Error for a call that it can't serve.
#pragma once

#include "arguments.h"

namespace mortar::et {

// Those that take the place of ExecuTorch's own. Their keys settle each tensor's dtype and rank,
// and that it is contiguous.
void native_layer_norm(const Arguments& arguments);
void choose_qparams_per_token(const Arguments& arguments);
void quantize_per_token(const Arguments& arguments);
void dequantize_per_token(const Arguments& arguments);

// Mortar's own operators, whose schemas are in package/_operators.py.
namespace exported {
void rms_norm(const Arguments& arguments);
void layer_norm(const Arguments& arguments);
void apply_rope(const Arguments& arguments);
void activate(const Arguments& arguments);
void choose_qparams(const Arguments& arguments);
}  // namespace exported

}  // namespace mortar::et
