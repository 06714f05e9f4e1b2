// The row work that ends in floats or in any quantiser: activations, gated norms, and norms of a
// scaled sum.
#pragma once

#include "problems/norms.h"
#include "problems/quantizers.h"

namespace mortar::tools {

// What ActivateArgs and NormArgs both end in.
struct Ending {
  Tensor out;
  DType out_dtype = DType::none;
  std::optional<Quant> quant;
  Quantized quantized;
  Tensor smooth;
  Tensor float_out;
};

// A problem whose first output may go elsewhere.
struct RowWork : Problem {
  std::function<void(const Context&, const Arrays&, const Arrays&, const Ending&, const Launch&)>
      ending_in;
};

enum class Packing { apart, halves, alternate, alternate_swapped };

struct ActivationSpec {
  ActivateArgs options;  // with no tensors
  DType up = DType::none;
  Packing packing = Packing::apart;  // any other gives up x's dtype
  DType out = DType::none;
};

struct GateSpec {
  Activation kind = Activation::silu;
  bool first = false;
  DType dtype = DType::f32;
};

// x, up; y
RowWork activation_problem(Random& random, const Array& x, const ActivationSpec& spec);
// x, gate, weight, bias; y, inv_std
RowWork gated_norm_problem(Random& random, const Array& x, const NormSpec& norm,
                           const GateSpec& gate);
// x, residual, x_scale; sum
Problem scaled_add_problem(const Array& x, const Array& residual, const Array& x_scale);
// x, residual, x_scale, weight, bias; y, sum. The residual and x_scale are optional.
RowWork scaled_norm_problem(Random& random, const Array& x, const Array& residual,
                            const Array& x_scale, const NormSpec& norm);

// The work's inputs, smooth, static scale, static zero point;
// values, scale, zero point, code sums, float_out, and the work's other outputs
Problem quantizing(Random& random, const RowWork& work, const QuantSpec& spec,
                   DType smooth = DType::none, bool float_out = false);
constexpr size_t kFloatOutput = 4;

// The backward passes. Each takes the forward problem that its spec made, and draws a dy.

// x, dy, up;  dx, dup. They are packed as x and up are.
Problem activation_gradient_problem(Random& random, const Problem& forward,
                                    const ActivationSpec& spec, const GradientSpec& wanted);
// x, dy, gate, weight, bias;  dx, dgate, dweight, dbias
Problem gated_norm_gradient_problem(Random& random, const Problem& forward, const NormSpec& norm,
                                    const GateSpec& gate, const GradientSpec& wanted);
// dy, x, x_scale;  dx, dx_scale, none
Problem scaled_add_gradient_problem(Random& random, const Problem& forward,
                                    const GradientSpec& wanted);

}  // namespace mortar::tools
