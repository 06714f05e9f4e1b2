// The per-token operators of quantized_decomposed, whose scales are f64 and zero points int64.
#include <array>
#include <utility>

#include "kernels.h"
#include "threads.h"

namespace mortar::et {
namespace {

// A batch's parameters, in the dtypes in which both Mortar and the stock kernels compute.
struct QParams {
  std::array<float, kMaxBatch> scales;
  std::array<int32_t, kMaxBatch> zero_points;

  Tensor scale(Batch batch) const { return {scales.data(), DType::f32, {batch.count, 1}}; }
  Tensor zero_point(Batch batch) const {
    return {zero_points.data(), DType::int32, {batch.count, 1}};
  }
};

int64_t width_of(const HostTensor& x) { return x.sizes().back(); }

// Both operators start with (input, scales, zero_points). Calls body(batch, its parameters).
template <class Body>
void with_qparams(const Arguments& arguments, const Body& body) {
  const HostTensor x = arguments.tensor(0);
  const HostTensor scale = arguments.tensor(1);
  const HostTensor zero_point = arguments.tensor(2);
  int64_t rows = 1;
  for (ssize_t axis = 0; axis < x.dim() - 1; ++axis) rows *= x.size(axis);
  if (scale.numel() != rows || zero_point.numel() != rows) {
    refuse(Status::invalid_shape, "scales and zero_points must have an entry for each of " +
                                      std::to_string(rows) + " rows, got " +
                                      std::to_string(scale.numel()) + " and " +
                                      std::to_string(zero_point.numel()));
  }
  for_each_batch(rows, width_of(x), [&](Batch batch) {
    QParams params;
    for (int64_t i = 0; i < batch.count; ++i) {
      const int64_t zero = zero_point.const_data_ptr<int64_t>()[batch.first + i];
      if (!std::in_range<int16_t>(zero)) {  // then each difference from a code is exact in f32
        refuse(Status::out_of_range, "a zero point must fit in int16, got " + std::to_string(zero));
      }
      params.scales[i] = static_cast<float>(scale.const_data_ptr<double>()[batch.first + i]);
      params.zero_points[i] = static_cast<int32_t>(zero);
    }
    body(batch, params);
  });
}

// The f64 number that the scheme rounded to `scale`. A record of a range has its ends at 1 and 2.
double unrounded(float scale, const float* record) {
  constexpr float kThreshold = 6.1e-5F;
  const double step = (double{record[2]} - record[1]) / 255;
  if (static_cast<float>(step) == scale) return std::max<double>(step, kThreshold);
  return scale == 0.1F ? 0.1 : scale;  // that of an empty range, or else the threshold
}

}  // namespace

// (input, dtype, *, scale_out, zero_point_out). The stock kernel takes int8's range for any dtype.
void choose_qparams_per_token(const Arguments& arguments) {
  const HostTensor x = arguments.tensor(0);
  const HostTensor scale = arguments.output(2, x, 1);
  const HostTensor zero_point = arguments.output(3, x, 1);
  for_each_batch(scale.numel(), width_of(x), [&](Batch batch) {
    float records[kMaxBatch][kStatsWidth];
    const Tensor ranges(records, DType::f32, {batch.count, kStatsWidth});
    Tensor rows = view(x, batch, width_of(x));
    partial_stats(context(), {.x = rows, .kind = StatsKind::range, .out = ranges});
    rows.shape[1] = 1;  // the ranges stand for the rest, which is not read again
    QParams params;
    choose_qparams(context(), {.x = rows,
                               .quant = {.scheme = Scheme::executorch_cpu},
                               .scale = params.scale(batch),
                               .zero_point = params.zero_point(batch),
                               .stats = ranges});
    for (int64_t i = 0; i < batch.count; ++i) {
      scale.mutable_data_ptr<double>()[batch.first + i] = unrounded(params.scales[i], records[i]);
      zero_point.mutable_data_ptr<int64_t>()[batch.first + i] = params.zero_points[i];
    }
  });
}

// (input, scales, zero_points, quant_min, quant_max, dtype, *, out)
void quantize_per_token(const Arguments& arguments) {
  const HostTensor x = arguments.tensor(0);
  const HostTensor out = arguments.output(6, x);
  with_qparams(arguments, [&](Batch batch, const QParams& params) {
    quantize(context(), {.x = view(x, batch, width_of(x)),
                         .quant = {.dtype = dtype_of(out),
                                   .scheme = Scheme::executorch_cpu,
                                   .quant_min = arguments.integer(3),
                                   .quant_max = arguments.integer(4),
                                   .scale = params.scale(batch),
                                   .zero_point = params.zero_point(batch)},
                         .out = {view(out, batch, width_of(x))}});
  });
}

// (input, scales, zero_points, quant_min, quant_max, dtype, output_dtype, *, out)
void dequantize_per_token(const Arguments& arguments) {
  const HostTensor codes = arguments.tensor(0);
  const HostTensor out = arguments.output(7, codes);
  with_qparams(arguments, [&](Batch batch, const QParams& params) {
    const Quantized rows{view(codes, batch, width_of(codes)), params.scale(batch),
                         params.zero_point(batch)};
    dequantize(context(), {.quantized = rows, .out = view(out, batch, width_of(codes))});
  });
}

}  // namespace mortar::et
