// The fields of each operation's arguments, in the order in which the bindings take them.
#pragma once

#include <tuple>

#include "mortar/mortar.hpp"

namespace mortar::bindings {

enum class Role : uint8_t {
  input,
  output,
  indices,  // an input of integers, which a host may also give as a list
  option,
  optional,  // an option that a host may leave out
  size,      // an optional size, where C takes 0 for the default
};

template <class Args, class Value>
struct Field {
  const char* name;
  Role role;
  Value Args::* member;
};

// The first is the tensor whose device the call runs on.
template <class Args>
inline constexpr std::tuple<> kFields{};

#define FIELDS(Type, ...)                    \
  template <>                                \
  inline constexpr auto kFields<Type> = [] { \
    using Args = Type;                       \
    return std::tuple{__VA_ARGS__};          \
  }()
#define FIELD(role, name) Field(#name, Role::role, &Args::name)
#define IN(name) FIELD(input, name)
#define OUT(name) FIELD(output, name)
#define OPTION(name) FIELD(option, name)

FIELDS(Quant, OPTION(dtype), OPTION(scheme), FIELD(optional, quant_min), FIELD(optional, quant_max),
       FIELD(size, group_size), FIELD(optional, eps),
       Field("the static scale", Role::input, &Args::scale),
       Field("the static zero_point", Role::input, &Args::zero_point), IN(outer_scale),
       OPTION(scale_layout));
// These have the role of the field that holds them.
FIELDS(Quantized, OUT(values), OUT(scale), OUT(zero_point), OUT(code_sums), OUT(outer_scale));

FIELDS(NormArgs, IN(x), IN(residual), IN(weight), IN(bias), OPTION(eps), OPTION(weight_offset),
       OPTION(rounding), OPTION(axis), IN(stats), OUT(residual_out), OUT(mean), OUT(inv_std),
       OUT(out), FIELD(optional, out_dtype), FIELD(optional, quant), OUT(quantized), IN(smooth),
       OUT(float_out), IN(x_scale), IN(gate), FIELD(optional, gate_kind),
       FIELD(optional, gate_first));
FIELDS(L2NormArgs, IN(x), OPTION(eps), OPTION(eps_mode), IN(stats), OUT(out));
FIELDS(AddArgs, IN(x), IN(residual), IN(x_scale), OUT(out));
FIELDS(ActivateArgs, IN(x), IN(up), OPTION(kind), OPTION(alpha), FIELD(optional, x_limit),
       FIELD(optional, activation_limit), FIELD(optional, up_limit), OPTION(up_offset),
       OPTION(rounding), OUT(out), FIELD(optional, out_dtype), FIELD(optional, quant),
       OUT(quantized), IN(smooth), OUT(float_out));

FIELDS(SoftmaxArgs, IN(x), OPTION(scale), OPTION(log), IN(stats), OUT(out));
FIELDS(CrossEntropyArgs, IN(logits), FIELD(indices, targets), OPTION(ignore_index),
       OPTION(label_smoothing), OPTION(scale), FIELD(optional, softcap), OPTION(z_loss), IN(stats),
       OUT(out), OUT(stats_out));

FIELDS(QuantizeArgs, IN(x), OPTION(quant), IN(smooth), FIELD(optional, out_dtype), IN(stats),
       OUT(out));
FIELDS(ChooseQParamsArgs, IN(x), OPTION(quant), FIELD(optional, out_dtype), IN(stats), OUT(scale),
       OUT(zero_point));
FIELDS(DequantizeArgs, IN(quantized), FIELD(size, group_size), FIELD(optional, scale_layout),
       OUT(out));
FIELDS(RescaleArgs, IN(product), IN(x), IN(weight_scale), IN(weight_sums), IN(weight_zero_point),
       IN(bias), OUT(out));

FIELDS(PartialStatsArgs, IN(x), OPTION(kind), OPTION(axis), IN(smooth), FIELD(optional, out_dtype),
       OPTION(scale), FIELD(optional, softcap), FIELD(indices, targets), OPTION(first_column),
       OUT(out));
FIELDS(CombineStatsArgs, IN(parts), OUT(out));

FIELDS(ApplyRopeArgs, IN(x), IN(cos), IN(sin), OPTION(pairing), OPTION(table),
       FIELD(size, rotary_dim), FIELD(indices, position_ids), OPTION(rounding), OUT(out));
FIELDS(RopeRotateArgs, IN(x), FIELD(indices, positions), OPTION(layout), OPTION(rounding),
       OUT(out));
FIELDS(RopeShiftArgs, IN(x), FIELD(indices, delta), OPTION(layout), OUT(out));
FIELDS(RopeTablesArgs, IN(positions), OPTION(table), OUT(cos), OUT(sin));
FIELDS(QkNormRopeArgs, IN(q), IN(k), FIELD(indices, positions), OPTION(norm), IN(q_weight),
       IN(k_weight), OPTION(eps), OPTION(weight_offset), OPTION(layout), OPTION(norm_rounding),
       OPTION(rope_rounding), IN(v), OUT(k_cache), OUT(v_cache), FIELD(indices, slots), IN(k_scale),
       IN(v_scale), OUT(q_out), OUT(k_out));
FIELDS(WriteCacheArgs, IN(k), IN(v), OUT(k_cache), OUT(v_cache), FIELD(indices, slots), IN(k_scale),
       IN(v_scale), OPTION(layout));

FIELDS(NormBackwardArgs, IN(dy), IN(x), IN(weight), IN(dsum), IN(stats), IN(row_sums), OPTION(kind),
       OPTION(eps), OPTION(weight_offset), OPTION(axis), OUT(dx), OUT(dresidual), OUT(dweight),
       OUT(dbias), OUT(row_sums_out), IN(gate), IN(bias), OPTION(gate_kind), OPTION(gate_first),
       OUT(dgate));
FIELDS(AddBackwardArgs, IN(dy), IN(x), IN(x_scale), OUT(dx), OUT(dx_scale));
FIELDS(ActivateBackwardArgs, IN(dy), IN(x), IN(up), OPTION(kind), OPTION(alpha),
       FIELD(optional, x_limit), FIELD(optional, activation_limit), FIELD(optional, up_limit),
       OPTION(up_offset), OUT(dx), OUT(dup));
FIELDS(SoftmaxBackwardArgs, IN(dy), IN(y), IN(row_sums), OPTION(scale), OPTION(log), OUT(dx),
       OUT(row_sums_out));
FIELDS(CrossEntropyBackwardArgs, IN(logits), IN(targets), IN(dloss), IN(stats),
       OPTION(ignore_index), OPTION(label_smoothing), OPTION(scale), FIELD(optional, softcap),
       OPTION(z_loss), OPTION(first_column), OUT(dlogits), OUT(loss));
FIELDS(ApplyRopeBackwardArgs, IN(dy), IN(cos), IN(sin), IN(position_ids), IN(x), OPTION(pairing),
       OPTION(table), OPTION(rotary_dim), OUT(dx), OUT(dcos), OUT(dsin));
FIELDS(RopeBackwardArgs, IN(dy), IN(positions), OPTION(layout), OPTION(shift), OUT(dx));
FIELDS(QkNormRopeBackwardArgs, IN(dq_out), IN(dk_out), IN(q), IN(k), IN(positions), IN(q_weight),
       IN(k_weight), OPTION(norm), OPTION(eps), OPTION(weight_offset), OPTION(layout), OUT(dq),
       OUT(dk), OUT(dq_weight), OUT(dk_weight));

// The forward functions that take one such struct, and no Rope.
// clang-format off
#define MORTAR_PLAIN_OPERATIONS(X)                                                     \
  X(rms_norm) X(layer_norm) X(add_rms_norm) X(add_layer_norm) X(l2_norm) X(add)        \
  X(activate) X(softmax) X(cross_entropy) X(quantize) X(choose_qparams) X(dequantize)  \
  X(rescale) X(partial_stats) X(combine_stats) X(apply_rope) X(write_cache)
// clang-format on

#undef FIELDS
#undef FIELD
#undef IN
#undef OUT
#undef OPTION

}  // namespace mortar::bindings
