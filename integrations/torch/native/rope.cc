#include "operators.h"

namespace mortar::plugin {
namespace {

Tensor unsqueezed(Tensor tensor, int64_t axis) {
  if (axis < 0) axis += tensor.rank + 1;
  STD_TORCH_CHECK(axis >= 0 && axis <= tensor.rank && tensor.rank < MORTAR_MAX_RANK,
                  "apply_rope: the tables have no place for the heads' axis");
  for (int64_t* values : {tensor.shape, tensor.strides}) {
    std::shift_right(values + axis, values + tensor.rank + 1, 1);
    values[axis] = 1;
  }
  ++tensor.rank;
  return tensor;
}

void apply_rope_into(const Given& x, const Given& cos, const Given& sin,
                     const Optional& position_ids, int64_t pairing, int64_t table,
                     int64_t rotary_dim, int64_t rounding, const Given& out) {
  const ApplyRopeArgs args{view(x),          view(cos),  view(sin),          as<Pairing>(pairing),
                           as<Table>(table), rotary_dim, view(position_ids), as<Rounding>(rounding),
                           view(out)};
  run(x, [&](const Context& context, const Launch& launch) { apply_rope(context, args, launch); });
}

Given from_tables(const Given& x, const Given& cos, const Given& sin, const Optional& position_ids,
                  int64_t pairing, int64_t table, int64_t rotary_dim, int64_t rounding,
                  int64_t out_dtype) {
  Given y = empty_like(x, view(x), out_dtype);
  apply_rope_into(x, cos, sin, position_ids, pairing, table, rotary_dim, rounding, y);
  return y;
}

// A decode step's call in a patched model, where the matrix products leave every cache cold and
// each trip through Python costs five times as much. The tables get an axis for the heads.
std::tuple<Given, Given> q_and_k_from_tables(const Given& q, const Given& k, const Given& cos,
                                             const Given& sin, int64_t head_axis, int64_t pairing,
                                             int64_t table, int64_t rounding) {
  ApplyRopeArgs args{.cos = unsqueezed(view(cos), head_axis),
                     .sin = unsqueezed(view(sin), head_axis),
                     .pairing = as<Pairing>(pairing),
                     .table = as<Table>(table),
                     .rounding = as<Rounding>(rounding)};
  args.rotary_dim = cos.size(-1) * (args.table == Table::pair ? 2 : 1);
  const auto rotated = [&](const Given& x) {
    args.x = view(x);
    Given y = empty_like(x, args.x, 0);
    args.out = view(y);
    run(x,
        [&](const Context& context, const Launch& launch) { apply_rope(context, args, launch); });
    return y;
  };
  return {rotated(q), rotated(k)};
}

void rope_into(const Given& x, const Given& positions, const std::string& rope, int64_t layout,
               bool shift, int64_t rounding, const Given& out) {
  const RopeRotateArgs args{view(x), view(positions), as<Layout>(layout), as<Rounding>(rounding),
                            view(out)};
  run(x, [&](const Context& context, const Launch& launch) {
    if (!shift) return rope_of(rope)(context, args, launch);
    rope_of(rope).shift(context, {args.x, args.positions, args.layout, args.out}, launch);
  });
}

Given from_positions(const Given& x, const Given& positions, const std::string& rope,
                     int64_t layout, bool shift, int64_t rounding, int64_t out_dtype) {
  Given y = empty_like(x, view(x), out_dtype);
  rope_into(x, positions, rope, layout, shift, rounding, y);
  return y;
}

void tables_into(const Given& positions, const std::string& rope, int64_t table, const Given& cos,
                 const Given& sin) {
  const RopeTablesArgs args{view(positions), as<Table>(table), view(cos), view(sin)};
  run(positions, [&](const Context& context, const Launch& launch) {
    rope_of(rope).tables(context, args, launch);
  });
}

void qk_norm_rope_into(const Given& q, const Given& k, const Optional& q_weight,
                       const Optional& k_weight, const Given& positions, const std::string& rope,
                       int64_t layout, bool norm, double eps, double weight_offset,
                       int64_t norm_rounding, int64_t rope_rounding, const Optional& v,
                       const Optional& slots, const Optional& k_scale, const Optional& v_scale,
                       const Optional& k_cache, const Optional& v_cache, const Given& q_out,
                       const Given& k_out) {
  const QkNormRopeArgs args{view(q),
                            view(k),
                            view(positions),
                            norm,
                            view(q_weight),
                            view(k_weight),
                            static_cast<float>(eps),
                            static_cast<float>(weight_offset),
                            as<Layout>(layout),
                            as<Rounding>(norm_rounding),
                            as<Rounding>(rope_rounding),
                            view(v),
                            view(k_cache),
                            view(v_cache),
                            view(slots),
                            view(k_scale),
                            view(v_scale),
                            view(q_out),
                            view(k_out)};
  run(q, [&](const Context& context, const Launch& launch) {
    qk_norm_rope(context, rope_of(rope), args, launch);
  });
}

std::tuple<Given, Given> normed_and_rotated(const Given& q, const Given& k,
                                            const Optional& q_weight, const Optional& k_weight,
                                            const Given& positions, const std::string& rope,
                                            int64_t layout, bool norm, double eps,
                                            double weight_offset, int64_t norm_rounding,
                                            int64_t rope_rounding, int64_t out_dtype) {
  Given q_out = empty_like(q, view(q), out_dtype);
  Given k_out = empty_like(k, view(k), out_dtype);
  qk_norm_rope_into(q, k, q_weight, k_weight, positions, rope, layout, norm, eps, weight_offset,
                    norm_rounding, rope_rounding, {}, {}, {}, {}, {}, {}, q_out, k_out);
  return {std::move(q_out), std::move(k_out)};
}

template <class Library>
void implement_ropes(Library& library) {
  implement_twins<from_tables>(library, "apply_rope");
  implement_twins<from_positions>(library, "rope");
  implement_twins<normed_and_rotated>(library, "qk_norm_rope");
  implement<q_and_k_from_tables>(library, "apply_rope_qk_no_grad");
  implement<apply_rope_into>(library, "apply_rope_into");
  implement<rope_into>(library, "rope_into");
  implement<qk_norm_rope_into>(library, "qk_norm_rope_into");
  implement<tables_into>(library, "tables_into");
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(mortar, library) {
  const std::string tables =
      "(Tensor x, Tensor cos, Tensor sin, Tensor? position_ids, int pairing, int table, int "
      "rotary_dim, int rounding, ";
  const std::string positions =
      "(Tensor x, Tensor positions, str rope, int layout, bool shift, int rounding, ";
  const std::string qk =
      "(Tensor q, Tensor k, Tensor? q_weight, Tensor? k_weight, Tensor positions, str rope, int "
      "layout, bool norm, float eps, float weight_offset, int norm_rounding, int rope_rounding, ";
  define_twins(library, "apply_rope", tables + "int out_dtype) -> Tensor");
  define_twins(library, "rope", positions + "int out_dtype) -> Tensor");
  define_twins(library, "qk_norm_rope", qk + "int out_dtype) -> (Tensor, Tensor)");
  library.def(
      "apply_rope_qk_no_grad(Tensor q, Tensor k, Tensor cos, Tensor sin, int head_axis, int "
      "pairing, int table, int rounding) -> (Tensor, Tensor)");
  library.def(("apply_rope_into" + tables + "Tensor(o!) out) -> ()").c_str());
  library.def(("rope_into" + positions + "Tensor(o!) out) -> ()").c_str());
  library.def(("qk_norm_rope_into" + qk +
               "Tensor? v, Tensor? slots, Tensor? k_scale, Tensor? v_scale, Tensor(a!)? k_cache, "
               "Tensor(b!)? v_cache, Tensor(q!) q_out, Tensor(k!) k_out) -> ()")
                  .c_str());
  library.def(
      "tables_into(Tensor positions, str rope, int table, Tensor(c!) cos, Tensor(s!) sin) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(mortar, CPU, library) { implement_ropes(library); }
STABLE_TORCH_LIBRARY_IMPL(mortar, CUDA, library) { implement_ropes(library); }

}  // namespace mortar::plugin
