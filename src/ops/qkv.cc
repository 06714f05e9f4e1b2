#include "ops/ops.h"
#include "ops/positions.h"

namespace mortar::ops {
namespace {

class QkvLowering {
 public:
  QkvLowering(Checker& check, const mortar_qk_norm_rope_args& args)
      : check_(check), args_(args), layout_(kLayouts[args.layout]), rope_(*args.rope) {}

  bool lower(core::QkvTask& task) {
    const bool valid = check_norm() && check_heads(check_, "q", args_.q, layout_, rope_) &&
                       check_heads(check_, "k", args_.k, layout_, rope_) &&
                       check_tokens(check_, {"k", args_.k}, {"q", args_.q}, layout_) &&
                       positions_.read(check_, "positions", args_.positions, rope_) &&
                       positions_.align(check_, "q", *args_.q, layout_);
    if (!valid) return false;
    task.k.read_back = args_.k_cache != nullptr;
    positions_.tokens = in_bshd(positions_.tokens, layout_);
    const bool lowered =
        lower_heads({"q", args_.q}, {"q_weight", args_.q_weight}, {"q_out", args_.q_out}, task.q) &&
        lower_heads({"k", args_.k}, {"k_weight", args_.k_weight}, {"k_out", args_.k_out}, task.k) &&
        lower_caches(check_, caches(), {"q", args_.q}, task.caches);
    if (!lowered) return false;
    task.grid = task.caches.grid;
    return check_.disjoint();
  }

 private:
  bool check_norm() {
    return check_.option("norm", args_.norm, 1) &&
           check_.rounding(args_.norm_rounding, Rounding::before_weight, "norm_rounding") &&
           check_.rounding(args_.rope_rounding, Rounding::each_step, "rope_rounding") &&
           check_.not_negative("eps", args_.eps) &&
           check_.finite("weight_offset", args_.weight_offset);
  }

  mortar_write_cache_args caches() const {
    return {.layout = args_.layout,
            .k = args_.k_out,
            .v = args_.v,
            .k_cache = args_.k_cache,
            .v_cache = args_.v_cache,
            .slots = args_.slots,
            .k_scale = args_.k_scale,
            .v_scale = args_.v_scale};
  }

  bool lower_heads(Named given, Named weight, Named out, core::HeadTask& task) {
    const mortar_tensor x = in_bshd(*given.tensor, layout_);
    const bool valid =
        check_.goes_with(weight, "the norm", args_.norm != 0) &&
        check_.input(weight.name, weight.tensor, kFloats) &&
        check_.broadcasts(weight.name, weight.tensor, {2, {x.shape[kHeadAxis], rope_.head_dim}}) &&
        check_.given(out.name, out.tensor) &&
        check_.output(out.name, out.tensor, kFloats, Shape::of(*given.tensor), {given.name});
    if (!valid) return false;

    const mortar_tensor y = in_bshd(*out.tensor, layout_);
    task.pairing = rope_.pairing;
    task.pairs = rope_.pairs();
    task.round_each_step = Rounding{args_.rope_rounding} == Rounding::each_step;
    Lowering lowering(task.grid, Shape::of(x), kColumnAxis);
    lowering.bind(task.x, &x);
    lowering.bind(task.out, &y);
    positions_.bind(lowering, rope_, task.positions.emplace());
    if (args_.norm == 0) return true;
    core::NormStage& norm = task.norm.emplace();
    norm.kind = NormKind::rms;
    norm.round_before_weight = Rounding{args_.norm_rounding} == Rounding::before_weight;
    norm.eps = args_.eps;
    norm.weight_offset = args_.weight_offset;
    lowering.bind(norm.weight, weight.tensor);
    return true;
  }

  Checker& check_;
  const mortar_qk_norm_rope_args& args_;
  const LayoutFacts& layout_;
  const mortar_rope& rope_;
  Positions positions_;
};

}  // namespace

bool lower(Checker& check, const mortar_qk_norm_rope_args& args, core::QkvTask& task) {
  return check.given("rope", args.rope) && check.option<Layout>("layout", args.layout) &&
         QkvLowering(check, args).lower(task);
}

}  // namespace mortar::ops
