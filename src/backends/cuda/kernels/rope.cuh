// Of a pair that is read as (a, b):  y[a'] = fma(a, cos, b * -sin);  y[b'] = fma(b, cos, a * sin)
// With round_each_step, the tables and both products are rounded to x's type instead.
#pragma once

#include "backends/cuda/kernels/place.cuh"
#include "core/angles.h"
#include "core/pairing.h"

namespace mortar::cuda {

struct CosSin {
  float cos;
  float sin;
};

// Rounding the phase to f32 costs 1e-7 radians at most.
template <class L>
MORTAR_DEVICE CosSin form_angle(const Place<L>& at, const typename L::View& positions,
                                const Spectrum& spectrum, int64_t pair) {
  const auto k = static_cast<int>(pair - spectrum.first);
  const Spectrum& entries = outside_constant_cache(spectrum);
  const uint64_t rate = entries.rates[k];
  const int axis = spectrum.one_axis ? 0 : entries.axes[k];
  const int64_t position = load_index(positions.dtype, at.entry(positions, axis));
  const uint32_t phase = spectrum.exact
                             ? core::exact_phase(rate, position)
                             : core::f32_phase(static_cast<float>(std::bit_cast<double>(rate)),
                                               static_cast<float>(position));
  CosSin angle;
  sincospif(static_cast<float>(static_cast<int32_t>(phase)) * 0x1p-31F, &angle.sin, &angle.cos);
  return {angle.cos * spectrum.gain, angle.sin * spectrum.gain};
}

// The tables' row, or -1 for one that they don't have.
template <class L>
MORTAR_DEVICE int64_t table_row(const Rotation<L>& rotation, const Place<L>& at) {
  if (!rotation.ids) return 0;
  const int64_t id = load_index(rotation.ids.dtype, at.row(rotation.ids));
  return id >= 0 && id < rotation.entries ? id : -1;
}

// What a token's indices say.
struct Token {
  int64_t slot = -1;
  bool is_refused = false;  // its rows are NaN

  template <class L>
  MORTAR_DEVICE void read_slot(const Slots<L>& slots, const Place<L>& at, Faults faults) {
    if (!slots.view) return;
    slot = load_index(slots.view.dtype, at.row(slots.view));
    if (slot >= -1 && slot < slots.count) return;
    raise(faults, core::Fault::slot);
    *this = {-1, true};
  }

  template <class L>
  MORTAR_DEVICE void check_id(const Rotation<L>& rotation, const Place<L>& at, Faults faults) {
    if (table_row(rotation, at) >= 0) return;
    raise(faults, core::Fault::position_id);
    is_refused = true;
  }
};

// y[to.a] = x[from.a] * a.cos + x[from.b] * a.sin;  y[to.b] = x[from.b] * b.cos + x[from.a] * b.sin
struct PairRotation {
  core::ColumnPair from;
  core::ColumnPair to;
  CosSin a;
  CosSin b;
};

template <class L>
MORTAR_DEVICE PairRotation pair_rotation(const Rotation<L>& rotation, Options o,
                                         const Spectrum& spectrum, const Place<L>& at,
                                         DType x_dtype, typename L::Index k) {
  const Pairing pairing = o.has(kHalves)
                              ? Pairing::half
                              : (o.has(kNeighbours) ? Pairing::interleave : rotation.pairing);
  const core::ColumnPair read = core::read_columns(pairing, rotation.pairs, k);
  const core::ColumnPair written = core::written_columns(pairing, rotation.pairs, k);
  CosSin a{};
  CosSin b{};
  if (!o.has(kTables)) {
    a = b = form_angle(at, rotation.positions, spectrum, k);
  } else if (const int64_t id = table_row(rotation, at); id >= 0) {
    const auto entry = [&](int64_t column) {
      const int64_t i = rotation.layout == Table::column ? column : k;
      return CosSin{
          load_float(rotation.cos.dtype, at.entry(rotation.cos, i) + id * rotation.cos_stride),
          load_float(rotation.sin.dtype, at.entry(rotation.sin, i) + id * rotation.sin_stride)};
    };
    a = entry(written.a);
    b = entry(written.b);
  }
  if (o.has(kRoundsEachStep)) {
    a = {rounded(x_dtype, a.cos), rounded(x_dtype, a.sin)};
    b = {rounded(x_dtype, b.cos), rounded(x_dtype, b.sin)};
  }
  if (rotation.transposed) return {written, read, {a.cos, b.sin}, {b.cos, -a.sin}};
  return {read, written, {a.cos, -a.sin}, b};
}

template <class T>
MORTAR_DEVICE Chunk rotate(Options o, DType x_dtype, const Chunk& own, const Chunk& cos,
                           const Chunk& partner, const Chunk& sin) {
  if (!o.has(kRoundsEachStep)) return fused(own, cos, partner * sin);
  return rounded<T>(x_dtype, own * cos) + rounded<T>(x_dtype, partner * sin);
}

}  // namespace mortar::cuda
