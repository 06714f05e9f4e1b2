#include "bench/workloads.h"

#include <cmath>

#include "core/formats.h"
#include "problems/compare.h"

namespace mortar::tools {
namespace {

constexpr int64_t kHeadDim = 128;

Problem rms(Random& random, const Array& x) {
  return norm_problem(random, x, {.weight = x.type()});
}

Problem layer(Random& random, const Array& x) {
  return norm_problem(random, x, {NormKind::layer, x.type(), x.type(), 1e-5F});
}

Problem l2(Random& random, const Array& x) { return norm_problem(random, x, {NormKind::l2}); }

auto from_tables(Pairing pairing) {
  return [pairing](Random& random, const Array& x) {
    return table_problem(random, x, {x.type(), pairing});
  };
}

auto from_positions(Pairing pairing) {
  return [pairing](Random& random, const Array& x) {
    return position_problem(random, x, {Rope({x.width(), 1e6, pairing})});
  };
}

// The same memory, with each head's tokens together.
Problem from_tables_bhsd(Random& random, const Array& x) {
  Problem problem = table_problem(random, x, {x.type()});
  for (Array* array : {problem.inputs.data(), problem.outputs.data()}) {
    array->strides[kTokenAxis] = x.width();
    array->strides[kHeadAxis] = x.shape[kTokenAxis] * x.width();
  }
  return problem;
}

auto quantizer(const Quant& quant) {
  return [quant](Random& random, const Array& x) { return quantize_problem(random, x, {quant}); };
}

Problem chooser(Random& random, const Array& x) {
  Problem problem = quantize_problem(random, x, {{.scheme = Scheme::asymmetric}});
  problem.outputs[0] = {};
  return problem;
}

auto dequantizer(DType codes) {
  return [codes](Random& random, const Array& x) {
    return dequantize_problem(random, x.sizes(), {{codes}}, x.type());
  };
}

}  // namespace

std::vector<Workload> operations(int64_t width) {
  std::vector<Workload> all = {
      {"rms_norm", 1, width, rms},
      {"layer_norm", 1, width, layer},
      {"l2_norm", 1, width, l2},
      {"choose_qparams", 1, width, chooser},
      {"quantize", 1, width, quantizer({})},
      {"quantize:asymmetric", 1, width, quantizer({.scheme = Scheme::asymmetric})},
      {"quantize:fp8", 1, width, quantizer({DType::fp8_e4m3})}};
  const int64_t heads = width / kHeadDim;
  const bool has_heads = width % kHeadDim == 0;
  if (has_heads) all.push_back({"quantize:groups", 1, width, quantizer({.group_size = kHeadDim})});
  all.push_back({"dequantize", 1, width, dequantizer(DType::int8)});
  all.push_back({"dequantize:fp8", 1, width, dequantizer(DType::fp8_e4m3)});
  if (!has_heads) return all;
  all.push_back({"apply_rope", heads, kHeadDim, from_tables(Pairing::half)});
  all.push_back({"apply_rope:interleave", heads, kHeadDim, from_tables(Pairing::interleave)});
  all.push_back({"apply_rope:bhsd", heads, kHeadDim, from_tables_bhsd});
  all.push_back({"rope", heads, kHeadDim, from_positions(Pairing::half)});
  all.push_back({"rope:interleave", heads, kHeadDim, from_positions(Pairing::interleave)});
  return all;
}

std::vector<Workload> qwen3_layer() {
  return {{"rms_norm:hidden", 1, 4096, rms},
          {"quantize:hidden", 1, 4096, quantizer({})},
          {"rms_norm:q", 32, kHeadDim, rms},
          {"rms_norm:k", 8, kHeadDim, rms},
          {"rope:q", 32, kHeadDim, from_positions(Pairing::half)},
          {"rope:k", 8, kHeadDim, from_positions(Pairing::half)},
          {"quantize:mlp", 1, 12288, quantizer({})}};
}

void verify(const Problem& problem, const Context& reference) {
  const int64_t tokens = problem.inputs[0].shape[kTokenAxis];
  const int64_t count = std::min<int64_t>(tokens, 16);
  for (const int64_t first : {int64_t{0}, tokens - count}) {
    const Problem part = problem.slice(kTokenAxis, first, count);
    const Arrays want = part.solve(reference);
    if (!core::is_float(want[0].type())) {
      expect_same_bits(part.outputs, want, part.describe());
    } else if (problem.rope) {
      expect_angles(part, part.outputs[0], want[0]);
    } else {
      Accuracy().add(part, part.outputs[0], want[0]);
    }
  }
}

}  // namespace mortar::tools
