// The tasks of the two RoPE kernels.
#pragma once

#include <bit>

#include "ascend/host/checker.h"
#include "ascend/host/frequencies.h"
#include "ascend/host/row_axes.h"

namespace mortar::ascend {

// One transfer takes several rows only if the gap between them is an unsigned 32-bit count of
// bytes.
inline bool moves_in_bands(const Operand& operand, const Grid& grid, int64_t columns) {
  const int64_t stride = operand.strides[grid.rank - 1];
  return stride >= columns && stride < int64_t{1} << 30;
}

template <class Args>
Heads lower_heads(const Checker& check, const Args& args, const RowAxes& axes, int64_t rotated,
                  int32_t pairing) {
  const int64_t width = width_of(*args.x);
  check.ends_at(args, args.out);
  check.require(args.rounding == MORTAR_ROUNDING_ONCE, "rounding must be once, got each_step");
  check.at_most("the width of a head", width, kMaxHead);
  check.dtype({"out", args.out}, args.x->dtype);
  check.adjacent({{"x", args.x}, {"out", args.out}});

  Heads heads{
      .grid = axes.grid(),
      .rotated = static_cast<int32_t>(rotated),
      .copied = is_same_view(*args.x, *args.out) ? 0 : static_cast<int32_t>(width - rotated),
      .pairing = pairing,
      .x = axes.operand(args.x),
      .out = axes.operand(args.out)};
  const int32_t widest = std::max({heads.rotated, heads.copied, 64});
  heads.pitch = static_cast<int32_t>(std::bit_ceil(static_cast<uint32_t>(widest)));
  const bool banded =
      moves_in_bands(heads.x, heads.grid, width) && moves_in_bands(heads.out, heads.grid, width);
  const int64_t line = banded ? heads.grid.sizes[heads.grid.rank - 1] : 1;
  heads.band = static_cast<int32_t>(std::min<int64_t>(line, kChunk / heads.pitch));
  return heads;
}

inline TableRopeTask lower(const mortar_apply_rope_args& args) {
  const Checker check("apply_rope", mortar_apply_rope, args);
  const Named cos{"cos", args.cos}, sin{"sin", args.sin};
  check.absent({{"position_ids", args.position_ids}});
  check.require(args.table == MORTAR_TABLE_COLUMN, "table must be column, got pair");
  check.adjacent({cos, sin});
  check.memory({{"out", args.out}}, {{"x", args.x}}, {cos, sin});

  const RowAxes axes(*args.x);
  TableRopeTask task{lower_heads(check, args, axes, width_of(*args.cos), args.pairing),
                     axes.operand(args.cos), axes.operand(args.sin)};
  Heads& heads = task.heads;
  for (const Operand& table : {task.cos, task.sin}) {
    const bool shared = table.strides[heads.grid.rank - 1] == 0;
    if (!shared && !moves_in_bands(table, heads.grid, heads.rotated)) heads.band = 1;
  }
  return task;
}

// A layout's batch axis if it has one, then its token axis, then its head axis.
inline std::vector<int32_t> axes_of(Layout layout) {
  switch (layout) {
    case Layout::bshd: return {0, 1, 2};
    case Layout::bhsd: return {0, 2, 1};
    case Layout::sbhd: return {1, 0, 2};
    case Layout::thd: return {0, 1};
  }
  return {};
}

// `frequencies` is the device's copy of frequency_table(args.rope). The kernel reads the positions
// when it runs, so a task serves every call on these buffers.
inline RopeTask lower(const mortar_rope_rotate_args& args, const mortar_tensor& frequencies) {
  const Checker check("rope", mortar_rope_rotate, args);
  const mortar_rope_options rope = describe(args.rope);
  const mortar_tensor& positions = *args.positions;
  const Named table{"frequencies", &frequencies};
  check.require(args.shift == 0, "shift must be 0, as no kernel serves it");
  check.require(rope.angles == MORTAR_ANGLES_EXACT, "the rope's angles must be exact, got f32");
  check.at_most("the rope's position axes", rope.num_axes, kMaxPositionAxes);
  check.dtype({"positions", &positions}, MORTAR_INT32);
  const int64_t entries = kFrequencyRows * rope.rotary_dim;
  check.require(
      frequencies.dtype == MORTAR_F32 && frequencies.rank == 1 && frequencies.shape[0] == entries,
      "frequencies must be the rope's table, of " + std::to_string(entries) + " f32",
      Status::invalid_argument);
  check.adjacent({table});
  check.memory({{"out", args.out}}, {{"x", args.x}}, {{"positions", &positions}, table});

  const RowAxes axes(*args.x, axes_of(Layout{args.layout}));
  const bool sectioned = rope.num_axes > 1;
  RopeTask task{.heads = lower_heads(check, args, axes, rope.rotary_dim, rope.pairing),
                .positions = {reinterpret_cast<uintptr_t>(positions.data), MORTAR_INT32, {}},
                .axes = sectioned ? static_cast<int32_t>(positions.shape[0]) : 1,
                .axis_stride = sectioned ? positions.strides[0] : 0,
                .frequencies = reinterpret_cast<uintptr_t>(frequencies.data),
                .gain = static_cast<float>(*rope.gain)};
  // The positions' last axes go with the grid's, up to the head axis.
  int32_t along = task.heads.grid.rank - 2;
  for (int32_t own = positions.rank - 1; own >= (sectioned ? 1 : 0) && along >= 0; --own, --along) {
    if (positions.shape[own] > 1) task.positions.strides[along] = positions.strides[own];
  }
  return task;
}

}  // namespace mortar::ascend
