// ggml's nodes as Mortar's calls. Each throws for a node that it can't serve. A launch with a plan
// makes the same checks and touches no data, so what the device accepts is what it can run.
#pragma once

#include <ggml.h>

#include "mortar/types.hpp"

namespace mortar::ggml {

// NORM, RMS_NORM and L2_NORM.
void norm(const Context& context, const ggml_tensor& node, const Launch& launch);

// Whether it multiplies an RMS_NORM by rows of its width, as the MULs do that ggml's CPU fuses.
bool is_mul_of_norm(const ggml_tensor& mul);

// An RMS_NORM and the MUL of it in one pass, which writes only the MUL, with the bits of two.
void weighted_norm(const Context& context, const ggml_tensor& node, const ggml_tensor& mul,
                   const Launch& launch);

// The MUL of an RMS_NORM by itself, for graphs where the two can't be fused.
void weigh(const Context& context, const ggml_tensor& mul, const Launch& launch);

// ROPE and ROPE_BACK.
void rope(const Context& context, const ggml_tensor& node, const Launch& launch);

}  // namespace mortar::ggml
