#include "quantize.h"

namespace mortar::plugin {
namespace {

void run_norm(const Given& x, int64_t kind, const NormArgs& args) {
  run(x, [&](const Context& context, const Launch& launch) {
    if (as<NormKind>(kind) == NormKind::rms) return rms_norm(context, args, launch);
    if (as<NormKind>(kind) == NormKind::layer) return layer_norm(context, args, launch);
    const EpsMode mode = as<NormKind>(kind) == NormKind::l2 ? EpsMode::inside : EpsMode::floor;
    l2_norm(context, {args.x, *args.eps, mode, args.out, args.stats}, launch);
  });
}

Given norm(const Given& x, const Optional& weight, const Optional& bias, double eps, int64_t kind,
           double weight_offset, int64_t rounding, int64_t axis, int64_t out_dtype) {
  NormArgs args{view(x),
                view(weight),
                view(bias),
                eps,
                static_cast<float>(weight_offset),
                as<Rounding>(rounding),
                as<int32_t>(axis)};
  Given y = empty_like(x, args.x, out_dtype);
  args.out = view(y);
  run_norm(x, kind, args);
  return y;
}

// A decode step's usual call. Each argument costs the dispatcher as much as 1,000 elements cost
// Mortar.
Given plain_rms_norm(const Given& x, const Given& weight, double eps, int64_t rounding) {
  NormArgs args{
      .x = view(x), .weight = view(weight), .eps = eps, .rounding = as<Rounding>(rounding)};
  Given y = empty_like(x, args.x, 0);
  args.out = view(y);
  run_norm(x, MORTAR_NORM_RMS, args);
  return y;
}

std::tuple<Given, Given> add_norm(const Given& x, const Given& residual, const Optional& weight,
                                  const Optional& bias, double eps, int64_t kind,
                                  double weight_offset, int64_t rounding, int64_t axis,
                                  int64_t out_dtype) {
  NormArgs args{view(x),
                view(weight),
                view(bias),
                eps,
                static_cast<float>(weight_offset),
                as<Rounding>(rounding),
                as<int32_t>(axis)};
  args.residual = view(residual);
  Given y = empty_like(x, args.x, out_dtype);
  Given sum = empty_like(residual, args.residual, 0);
  args.out = view(y);
  args.residual_out = view(sum);
  run_norm(x, kind, args);
  return {std::move(y), std::move(sum)};
}

template <class... Quantizing>
void norm_into(const Given& x, const Optional& residual, const Optional& weight,
               const Optional& bias, double eps, int64_t kind, double weight_offset,
               int64_t rounding, int64_t axis, const Optional& stats, const Optional& out,
               const Optional& residual_out, const Optional& mean, const Optional& inv_std,
               const Quantizing&... quantizing) {
  const Quantizer quantizer(quantizing...);
  const bool quantizes = quantizer.quant.dtype != DType::none;
  run_norm(x, kind,
           {view(x), view(weight), view(bias), eps, static_cast<float>(weight_offset),
            as<Rounding>(rounding), as<int32_t>(axis), view(out), view(mean), view(inv_std),
            quantizer.out_dtype, quantizes ? std::optional(quantizer.quant) : std::nullopt,
            quantizer.out, view(stats), view(residual), view(residual_out)});
}

void add_into(const Given& x, const Given& residual, const Given& out) {
  run(x, [&](const Context& context, const Launch& launch) {
    add(context, {view(x), view(residual), view(out)}, launch);
  });
}

Given added(const Given& x, const Given& residual) {
  Given sum = empty_like(residual, view(residual), 0);
  add_into(x, residual, sum);
  return sum;
}

void partial_stats_into(const Given& x, int64_t kind, int64_t axis, const Optional& smooth,
                        int64_t rounded_to, const Given& out) {
  const PartialStatsArgs args{view(x),      as<StatsKind>(kind),   as<int32_t>(axis),
                              view(smooth), as<DType>(rounded_to), view(out)};
  run(x,
      [&](const Context& context, const Launch& launch) { partial_stats(context, args, launch); });
}

void combine_stats_into(const Given& parts, const Given& out) {
  run(parts, [&](const Context& context, const Launch& launch) {
    combine_stats(context, {view(parts), view(out)}, launch);
  });
}

template <class Library>
void implement_norms(Library& library) {
  implement_twins<norm>(library, "norm");
  implement_twins<add_norm>(library, "add_norm");
  implement_twins<added>(library, "add");
  implement<MORTAR_WITH_QUANT(norm_into)>(library, "norm_into");
  implement<plain_rms_norm>(library, "rms_norm_no_grad");
  implement<add_into>(library, "add_into");
  implement<partial_stats_into>(library, "partial_stats_into");
  implement<combine_stats_into>(library, "combine_stats_into");
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(mortar, library) {
  const std::string options =
      "Tensor? weight, Tensor? bias, float eps, int kind, float weight_offset, int rounding, int "
      "axis";
  define_twins(library, "norm", "(Tensor x, " + options + ", int out_dtype) -> Tensor");
  define_twins(library, "add_norm",
               "(Tensor x, Tensor residual, " + options + ", int out_dtype) -> (Tensor, Tensor)");
  define_twins(library, "add", "(Tensor x, Tensor residual) -> Tensor");
  library.def(("norm_into(Tensor x, Tensor? residual, " + options +
               ", Tensor? stats, Tensor(o!)? out, Tensor(r!)? residual_out, Tensor(m!)? mean, "
               "Tensor(i!)? inv_std, " MORTAR_QUANT_SCHEMA ") -> ()")
                  .c_str());
  library.def("rms_norm_no_grad(Tensor x, Tensor weight, float eps, int rounding) -> Tensor");
  library.def("add_into(Tensor x, Tensor residual, Tensor(o!) out) -> ()");
  library.def(
      "partial_stats_into(Tensor x, int kind, int axis, Tensor? smooth, int rounded_to, Tensor(o!) "
      "out) -> ()");
  library.def("combine_stats_into(Tensor parts, Tensor(o!) out) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(mortar, CPU, library) { implement_norms(library); }
STABLE_TORCH_LIBRARY_IMPL(mortar, CUDA, library) { implement_norms(library); }

}  // namespace mortar::plugin
