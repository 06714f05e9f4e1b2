// native_layer_norm.out(input, normalized_shape, weight?, bias?, eps, *, out, mean, rstd)
#include <array>
#include <functional>
#include <numeric>

#include "kernels.h"
#include "threads.h"

namespace mortar::et {
namespace {

// As one row.
Tensor parameter(const std::optional<HostTensor>& tensor, std::span<const int64_t> row) {
  if (!tensor) return {};
  if (!std::ranges::equal(tensor->sizes(), row)) {
    refuse(Status::invalid_shape, "weight and bias must have the shape normalized_shape");
  }
  return view(*tensor, {0, 1}, tensor->numel());
}

// The statistics have x's dtype here, and are f32 in Mortar.
void store(const float* values, const HostTensor& out, Batch batch) {
  const auto as = [&]<class T>(T) {
    std::copy_n(values, batch.count, out.mutable_data_ptr<T>() + batch.first);
  };
  switch (out.scalar_type()) {
    case ScalarType::Half: return as(executorch::aten::Half{});
    case ScalarType::BFloat16: return as(executorch::aten::BFloat16{});
    default: return as(float{});
  }
}

}  // namespace

void native_layer_norm(const Arguments& arguments) {
  const HostTensor x = arguments.tensor(0);
  const std::span<const int64_t> row = arguments.integers(1);
  const std::span shape(x.sizes().data(), x.sizes().size());
  if (row.empty() || row.size() > shape.size() ||
      !std::ranges::equal(shape.last(row.size()), row)) {
    refuse(Status::invalid_shape, "normalized_shape must be the last axes of x");
  }
  const int64_t width = std::reduce(row.begin(), row.end(), int64_t{1}, std::multiplies());
  const Tensor weight = parameter(arguments.optional_tensor(2), row);
  const Tensor bias = parameter(arguments.optional_tensor(3), row);
  const float eps = arguments.real(4);
  const HostTensor out = arguments.output(5, x);
  const HostTensor mean = arguments.output(6, x, row.size());
  const HostTensor inv_std = arguments.output(7, x, row.size());

  for_each_batch(mean.numel(), width, [&](Batch batch) {
    std::array<float, kMaxBatch> means;
    std::array<float, kMaxBatch> inv_stds;
    layer_norm(context(), {.x = view(x, batch, width),
                           .weight = weight,
                           .bias = bias,
                           .eps = eps,
                           .out = view(out, batch, width),
                           .mean = {means.data(), DType::f32, {batch.count, 1}},
                           .inv_std = {inv_stds.data(), DType::f32, {batch.count, 1}}});
    store(means.data(), mean, batch);
    store(inv_stds.data(), inv_std, batch);
  });
}

}  // namespace mortar::et
