// Walks the members of a task, through all of its stages.
#pragma once

#include <array>
#include <optional>
#include <type_traits>

#include "core/gradients.h"

namespace mortar::core {

// Calls visit(Stage) for each stage that is present, and visit(member) for each view or number.
template <class Member, class Visit>
[[gnu::always_inline]] inline void walk(Member& member, const Visit& visit) {
  if constexpr (requires { member.stage(); }) visit(member.stage());
  if constexpr (std::is_scalar_v<Member> || std::is_same_v<Member, View>) {
    visit(member);
  } else if constexpr (requires { member.has_value(); }) {
    static_assert(requires { member->stage(); }, "what is optional must say which stage it is");
    if (member) walk(*member, visit);
  } else if constexpr (requires { member.begin(); }) {
    for (auto& each : member) walk(each, visit);
  } else if constexpr (!std::is_same_v<Member, Grid>) {
    walk_members(member, visit);
  }
}

// The binding compiles only while it names every member, so none can be forgotten.
#define MORTAR_MEMBERS(Struct, ...)                                      \
  void walk_members(Struct& whole, const auto& visit) {                  \
    auto& [__VA_ARGS__] = whole;                                         \
    [&](auto&... members) { (walk(members, visit), ...); }(__VA_ARGS__); \
  }

MORTAR_MEMBERS(QuantFormat, dtype, scheme, rule, min, max, eps, fits)
MORTAR_MEMBERS(SplitStats, partial, combined)
template <Stage kStage>
MORTAR_MEMBERS(OperandStage<kStage>, view)
MORTAR_MEMBERS(AddStage, residual, sum, x_scale)
MORTAR_MEMBERS(ActivationRule, kind, rounding, alpha, x_limit, activation_limit, up_limit,
               up_offset)
MORTAR_MEMBERS(ActivationStage, rule, up)
MORTAR_MEMBERS(GateStage, kind, first, view)
MORTAR_MEMBERS(NormStage, kind, round_before_weight, eps, weight_offset, weight, bias, mean,
               inv_std, split)
MORTAR_MEMBERS(MxRule, nudge, emax, least)
MORTAR_MEMBERS(BlockStage, mx, static_outer_scale, outer_scale)
MORTAR_MEMBERS(PaddedScales, layout, rows, groups, padded_rows, padded_groups, first_row)
MORTAR_MEMBERS(QuantStage, format, input_dtype, group_size, smooth, static_scale, static_zero_point,
               scale, zero_point, code_sums, split, float_out, blocks, padded)
MORTAR_MEMBERS(RowTask, grid, x, add, activation, gate, norm, quant, out)
MORTAR_MEMBERS(LogitRule, scale, softcap, factor, gain)
MORTAR_MEMBERS(LossStage, targets, first_column, ignore_index, label_smoothing, z_loss, out, dloss)
MORTAR_MEMBERS(SoftmaxTask, grid, x, logits, log, split, loss, out)
MORTAR_MEMBERS(CombineTask, grid, parts, count, part_stride, out)
MORTAR_MEMBERS(DequantizeTask, grid, group_size, values, scale, zero_point, out, codes, outer_scale,
               padded)
MORTAR_MEMBERS(RescaleTask, grid, product, scale, zero_point, code_sums, depth, weight_scale,
               weight_sums, weight_zero_point, bias, out)
MORTAR_MEMBERS(PositionAngles, frequencies, revolutions, axes, one_axis, precision, gain, positions)
MORTAR_MEMBERS(AngleTable, view, entry_stride)
MORTAR_MEMBERS(TableAngles, layout, cos, sin, ids, entries)
MORTAR_MEMBERS(HeadTask, grid, x, out, pairing, pairs, round_each_step, positions, tables, norm,
               transposed, read_back)
MORTAR_MEMBERS(CacheStage, grid, source, scale, cache_grid, cache, format)
MORTAR_MEMBERS(CacheTask, grid, slots, slot_count, k, v)
MORTAR_MEMBERS(QkvTask, grid, q, k, caches)
MORTAR_MEMBERS(TablesTask, grid, angles, pairing, pairs, layout, cos, sin)
MORTAR_MEMBERS(ColumnSums, grid, summed_rows, out, workspace)
MORTAR_MEMBERS(NormGradientTask, grid, rotation, dy, x, norm, dsum, dx, dresidual, row_sums,
               row_sums_out, gate, dgate, sums)
MORTAR_MEMBERS(AddGradientTask, grid, dy, x, x_scale, dx, sums)
MORTAR_MEMBERS(ActivationGradientTask, grid, rule, dy, x, up, dx, dup)
MORTAR_MEMBERS(SoftmaxGradientTask, grid, dy, y, scale, log, row_sums, row_sums_out, dx)
MORTAR_MEMBERS(TableGradientTask, grid, dy, x, pairing, pairs, layout, sums)

// Every stage, dtype and scheme that occurs in a task.
template <class Task>
[[gnu::flatten]] Features features_of(Task& task) {
  Features used;
  walk(task, [&]<class Member>(const Member& member) {
    if constexpr (std::is_same_v<Member, Stage>) used.stages.add(member);
    if constexpr (std::is_same_v<Member, DType>) used.dtypes.add(member);
    if constexpr (std::is_same_v<Member, View>) used.dtypes.add(member.dtype);
    if constexpr (std::is_same_v<Member, Scheme>) used.schemes.add(member);
  });
  return used;
}

// Calls visit(address) for the memory of each view and workspace.
template <class Task, class Visit>
void for_each_address(Task& task, const Visit& visit) {
  walk(task, [&]<class Member>(Member&& member) {
    if constexpr (std::is_same_v<Member, View&>) visit(member.data);
    if constexpr (std::is_same_v<Member, std::byte*&>) visit(member);
  });
}

}  // namespace mortar::core
