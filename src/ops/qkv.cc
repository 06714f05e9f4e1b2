#include <cinttypes>

#include "core/quant_formats.h"
#include "ops/ops.h"
#include "ops/positions.h"

namespace mortar::ops {
namespace {

constexpr DTypes kCached{DType::f32, DType::f16, DType::bf16, DType::fp8_e4m3, DType::fp8_e5m2};

class QkvLowering {
 public:
  QkvLowering(Checker& check, const mortar_qk_norm_rope_args& args)
      : check_(check), args_(args), layout_(kLayouts[args.layout]), rope_(*args.rope) {}

  bool lower(core::QkvTask& task) {
    const bool valid = check_norm() && check_heads(check_, "q", args_.q, layout_, rope_) &&
                       check_heads(check_, "k", args_.k, layout_, rope_) &&
                       check_tokens(check_, {"k", args_.k}, *args_.q, layout_) &&
                       positions_.read(check_, "positions", args_.positions, rope_) &&
                       positions_.align(check_, "q", *args_.q, layout_);
    if (!valid) return false;
    task.k.read_back = args_.k_cache != nullptr;
    positions_.tokens = in_bshd(positions_.tokens, layout_);
    Lowering tokens(task.grid, Shape::of(in_bshd(*args_.q, layout_)), kHeadAxis);
    return lower_heads({"q", args_.q}, {"q_weight", args_.q_weight}, {"q_out", args_.q_out},
                       task.q) &&
           lower_heads({"k", args_.k}, {"k_weight", args_.k_weight}, {"k_out", args_.k_out},
                       task.k) &&
           check_v() &&
           lower_cache(args_.k_out, {"k_cache", args_.k_cache}, {"k_scale", args_.k_scale},
                       task.k_cache) &&
           lower_cache(args_.v, {"v_cache", args_.v_cache}, {"v_scale", args_.v_scale},
                       task.v_cache) &&
           lower_slots(tokens, task) && check_.disjoint();
  }

 private:
  bool check_norm() {
    return check_.option("norm", args_.norm, 1) &&
           check_.rounding(args_.norm_rounding, Rounding::before_weight, "norm_rounding") &&
           check_.rounding(args_.rope_rounding, Rounding::each_step, "rope_rounding") &&
           check_.not_negative("eps", args_.eps) &&
           check_.finite("weight_offset", args_.weight_offset);
  }

  bool check_v() {
    return check_.goes_with({"v", args_.v}, "a v_cache", args_.v_cache != nullptr) &&
           check_.goes_with({"v_cache", args_.v_cache}, "v", args_.v != nullptr) &&
           (args_.v == nullptr || (check_.rows("v", args_.v, kFloats) &&
                                   check_tokens(check_, {"v", args_.v}, *args_.q, layout_)));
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

  bool lower_cache(const mortar_tensor* given, Named cache, Named scale,
                   std::optional<core::CacheStage>& result) {
    const bool fp8 = cache.tensor != nullptr && core::is_fp8(DType{cache.tensor->dtype});
    if (!check_.goes_with(scale, "an fp8 cache", fp8)) return false;
    if (cache.tensor == nullptr) return true;
    if (cache.tensor->rank != 4) {
      return check_.fail(Status::invalid_shape,
                         "%s must have the 4 axes [blocks, block_size, heads, dim], got %d",
                         cache.name, cache.tensor->rank);
    }
    const mortar_tensor source = in_bshd(*given, layout_);
    Shape shape = Shape::of(source);
    std::copy_n(cache.tensor->shape, kHeadAxis, shape.sizes.begin());
    const bool valid =
        check_.output(cache.name, cache.tensor, kCached, shape) &&
        check_.input(scale.name, scale.tensor, kF32) &&
        check_.broadcasts(scale.name, scale.tensor, {1, {source.shape[kHeadAxis]}}) &&
        check_scales(check_, scale.name, scale.tensor);
    if (!valid) return false;

    slot_count_ = std::min(slot_count_, shape.sizes[0] * shape.sizes[1]);
    core::CacheStage& stage = result.emplace();
    if (fp8) stage.format = core::format_of(DType{cache.tensor->dtype}, Scheme::symmetric);
    Lowering heads(stage.grid, Shape::of(source), kColumnAxis);
    heads.bind(stage.source, &source);
    heads.bind_per_row(stage.scale, scale.tensor);
    Lowering(stage.cache_grid, shape, kColumnAxis).bind(stage.cache, cache.tensor);
    return true;
  }

  bool lower_slots(Lowering& lowering, core::QkvTask& task) {
    const mortar_tensor* given = args_.slots;
    if (!task.k_cache && !task.v_cache) return check_.goes_with({"slots", given}, "a cache", false);
    if (!check_.given("slots", given) || !check_.input("slots", given, kIndices)) return false;
    const core::Axes& tokens = task.grid.rows;
    const int64_t batch = tokens.shape[0];
    const int64_t length = tokens.shape[1];
    mortar_tensor slots = *given;
    if (given->rank == 1 && given->shape[0] == tokens.count) {
      const int64_t step = tokens.count > 1 ? given->strides[0] : 0;
      slots = {given->data, given->dtype, 2, {batch, length}, {length * step, step}};
    }
    if (slots.rank != 2 || slots.shape[0] != batch || slots.shape[1] != length) {
      return check_.fail(Status::invalid_shape,
                         "slots must have shape (%" PRId64 ",) or (%" PRId64 ", %" PRId64
                         "), for one per token, got %s",
                         tokens.count, batch, length, ShapeText(*given).c_str());
    }
    lowering.bind_per_row(task.slots, &slots);
    task.slot_count = slot_count_;
    return !check_.sees_values() || all_elements(*given, [&](const std::byte* address) {
      const int64_t slot = core::load_index(DType{slots.dtype}, address);
      return (slot >= -1 && slot < slot_count_) ||
             check_.fail(Status::out_of_range,
                         "slots must be -1 or among the cache's %" PRId64 " slots, got %" PRId64,
                         slot_count_, slot);
    });
  }

  Checker& check_;
  const mortar_qk_norm_rope_args& args_;
  const LayoutFacts& layout_;
  const mortar_rope& rope_;
  Positions positions_;
  int64_t slot_count_ = INT64_MAX;  // of the smaller cache
};

}  // namespace

bool lower(Checker& check, const mortar_qk_norm_rope_args& args, core::QkvTask& task) {
  return check.given("rope", args.rope) && check.option<Layout>("layout", args.layout) &&
         QkvLowering(check, args).lower(task);
}

}  // namespace mortar::ops
