// The operators that `export` puts in a program. A result's dtype is that of its tensor.
#include "kernels.h"
#include "threads.h"

namespace mortar::et::exported {
namespace {

NormArgs norm_of(const Arguments& arguments) {
  const HostTensor x = arguments.tensor(0);
  return {.x = view(x),
          .weight = view(arguments.optional_tensor(1)),
          .bias = view(arguments.optional_tensor(2)),
          .eps = arguments.real(3),
          .weight_offset = arguments.real(4),
          .rounding = arguments.word<Rounding>(5),
          .axis = arguments.integer(6),
          .out = view(arguments.output(8, x))};
}

}  // namespace

void rms_norm(const Arguments& arguments) {
  mortar::rms_norm(context(), norm_of(arguments), on_host_threads());
}

void layer_norm(const Arguments& arguments) {
  mortar::layer_norm(context(), norm_of(arguments), on_host_threads());
}

void apply_rope(const Arguments& arguments) {
  const HostTensor x = arguments.tensor(0);
  const ApplyRopeArgs args{.x = view(x),
                           .cos = view(arguments.tensor(1)),
                           .sin = view(arguments.tensor(2)),
                           .pairing = arguments.word<Pairing>(4),
                           .table = arguments.word<Table>(5),
                           .rotary_dim = arguments.integer(6),
                           .position_ids = view(arguments.optional_tensor(3)),
                           .rounding = arguments.word<Rounding>(7),
                           .out = view(arguments.output(9, x))};
  mortar::apply_rope(context(), args, on_host_threads());
}

void activate(const Arguments& arguments) {
  const HostTensor x = arguments.tensor(0);
  const ActivateArgs args{.x = view(x),
                          .up = view(arguments.optional_tensor(1)),
                          .kind = arguments.word<Activation>(2),
                          .alpha = arguments.real(3),
                          .x_limit = arguments.optional_real(4),
                          .activation_limit = arguments.optional_real(5),
                          .up_limit = arguments.optional_real(6),
                          .up_offset = arguments.real(7),
                          .rounding = arguments.word<Rounding>(8),
                          .out = view(arguments.output(10, x))};
  mortar::activate(context(), args, on_host_threads());
}

void choose_qparams(const Arguments& arguments) {
  const HostTensor x = arguments.tensor(0);
  const int32_t quant_min = arguments.integer(2);
  const ChooseQParamsArgs args{.x = view(x),
                               .quant = {.dtype = quant_min < 0 ? DType::int8 : DType::uint8,
                                         .scheme = arguments.word<Scheme>(1),
                                         .quant_min = quant_min,
                                         .quant_max = arguments.integer(3),
                                         .eps = arguments.optional_real(4)},
                               .scale = view(arguments.output(5, x, 1)),
                               .zero_point = view(arguments.output(6, x, 1))};
  mortar::choose_qparams(context(), args, on_host_threads());
}

}  // namespace mortar::et::exported
