#include <cinttypes>

#include "core/quant_formats.h"
#include "ops/ops.h"
#include "ops/positions.h"
#include "ops/scales.h"

namespace mortar::ops {
namespace {

constexpr DTypes kCacheCodes{DType::int8, DType::fp8_e4m3, DType::fp8_e5m2};
constexpr DTypes kCached{DType::f32,  DType::f16,      DType::bf16,
                         DType::int8, DType::fp8_e4m3, DType::fp8_e5m2};

bool lower_cache(Checker& check, const LayoutFacts& layout, const mortar_tensor* given, Named cache,
                 Named scale, std::optional<core::CacheStage>& result) {
  const bool has_codes = cache.tensor != nullptr && kCacheCodes.has(DType{cache.tensor->dtype});
  if (!check.goes_with(scale, "an fp8 or int8 cache", has_codes)) return false;
  if (cache.tensor == nullptr) return true;
  if (cache.tensor->rank != 4) {
    return check.fail(Status::invalid_shape,
                      "%s must have the 4 axes [blocks, block_size, heads, dim], got %d",
                      cache.name, cache.tensor->rank);
  }
  const mortar_tensor source = in_bshd(*given, layout);
  Shape shape = Shape::of(source);
  std::copy_n(cache.tensor->shape, kHeadAxis, shape.sizes.begin());
  const bool valid = check.output(cache.name, cache.tensor, kCached, shape) &&
                     check.input(scale.name, scale.tensor, kF32) &&
                     check.broadcasts(scale.name, scale.tensor, {1, {source.shape[kHeadAxis]}}) &&
                     check_scales(check, scale.name, scale.tensor);
  if (!valid) return false;

  core::CacheStage& stage = result.emplace();
  if (has_codes) stage.format = core::format_of(DType{cache.tensor->dtype}, Scheme::symmetric);
  Lowering heads(stage.grid, Shape::of(source), kColumnAxis);
  heads.bind(stage.source, &source);
  heads.bind_per_row(stage.scale, scale.tensor);
  Lowering(stage.cache_grid, shape, kColumnAxis).bind(stage.cache, cache.tensor);
  return true;
}

int64_t slots_in(const std::optional<core::CacheStage>& stage) {
  return stage ? stage->cache_grid.rows.shape[0] * stage->cache_grid.rows.shape[1] : INT64_MAX;
}

bool lower_slots(Checker& check, const mortar_tensor* given, Lowering& lowering,
                 core::CacheTask& task) {
  task.slot_count = 0;
  if (!task.k && !task.v) return check.goes_with({"slots", given}, "a cache", false);
  if (!check.given("slots", given) || !check.input("slots", given, kIndices)) return false;
  const core::Axes& tokens = task.grid.rows;
  const int64_t batch = tokens.shape[0];
  const int64_t length = tokens.shape[1];
  mortar_tensor slots = *given;
  if (given->rank == 1 && given->shape[0] == tokens.count) {
    const int64_t step = tokens.count > 1 ? given->strides[0] : 0;
    slots = {given->data, given->dtype, 2, {batch, length}, {length * step, step}};
  }
  if (slots.rank != 2 || slots.shape[0] != batch || slots.shape[1] != length) {
    return check.fail(Status::invalid_shape,
                      "slots must have shape (%" PRId64 ",) or (%" PRId64 ", %" PRId64
                      "), for one per token, got %s",
                      tokens.count, batch, length, ShapeText(*given).c_str());
  }
  lowering.bind_per_row(task.slots, &slots);
  task.slot_count = std::min(slots_in(task.k), slots_in(task.v));
  return !check.sees_values() || all_elements(*given, [&](const std::byte* address) {
    const int64_t slot = core::load_index(DType{slots.dtype}, address);
    return (slot >= -1 && slot < task.slot_count) ||
           check.fail(Status::out_of_range,
                      "slots must be -1 or among the cache's %" PRId64 " slots, got %" PRId64,
                      task.slot_count, slot);
  });
}

}  // namespace

bool lower_caches(Checker& check, const mortar_write_cache_args& args, Named first,
                  core::CacheTask& task) {
  const LayoutFacts& layout = kLayouts[args.layout];
  Lowering tokens(task.grid, Shape::of(in_bshd(*args.k, layout)), kHeadAxis);
  return check.goes_with({"v", args.v}, "a v_cache", args.v_cache != nullptr) &&
         check.goes_with({"v_cache", args.v_cache}, "v", args.v != nullptr) &&
         (args.v == nullptr || (check.rows("v", args.v, kFloats) &&
                                check_tokens(check, {"v", args.v}, first, layout))) &&
         lower_cache(check, layout, args.k, {"k_cache", args.k_cache}, {"k_scale", args.k_scale},
                     task.k) &&
         lower_cache(check, layout, args.v, {"v_cache", args.v_cache}, {"v_scale", args.v_scale},
                     task.v) &&
         lower_slots(check, args.slots, tokens, task);
}

bool lower(Checker& check, const mortar_write_cache_args& args, core::CacheTask& task) {
  if (!check.option<Layout>("layout", args.layout) || !check.rows("k", args.k, kFloats))
    return false;
  const LayoutFacts& layout = kLayouts[args.layout];
  if (args.k->rank != layout.rank) {
    return check.fail(Status::invalid_shape, "k must have %d axes in layout %s, got shape %s",
                      layout.rank, word(layout.layout), ShapeText(*args.k).c_str());
  }
  return check.given("k_cache", args.k_cache) && lower_caches(check, args, {"k", args.k}, task) &&
         check.disjoint();
}

}  // namespace mortar::ops
