// The head pipeline for any width and strides, a pair at a time, and a rope's tables.
#include "backends/cuda/kernels/kv_cache.cuh"
#include "backends/cuda/kernels/norm.cuh"
#include "backends/cuda/kernels/rope.cuh"

namespace mortar::cuda {

// Turns a0 b0 a1 b1 ... into a0 a1 ... b0 b1 ... in place. Column j takes column 2j mod last, and
// the member that has a cycle's least column moves all of it.
MORTAR_DEVICE void unzip(const Team& team, const core::View& view, std::byte* row, int64_t last) {
  const auto source = [&](int64_t column) { return 2 * column - (2 * column >= last ? last : 0); };
  const auto element = [&](int64_t column) { return row + column * view.column_strides[0]; };
  for (int64_t least = 1 + team.lane; least < last; least += team.size) {
    int64_t column = source(least);
    while (column > least) column = source(column);
    if (column < least) continue;
    const float first = load_float(view.dtype, element(least));
    for (; source(column) != least; column = source(column)) {
      store_float(view.dtype, element(column), load_float(view.dtype, element(source(column))));
    }
    store_float(view.dtype, element(column), first);
  }
}

// It rotates the spectrum's pairs, and the launch that has the last of them finishes the head.
MORTAR_DEVICE void run_head(const HeadParams& p, Options o, const Team& team, int64_t row) {
  const Heads<Strided>& heads = p.heads;
  const Rotation<Strided>& rotation = p.rotation;
  const Place<Strided> at(heads.grid, row);
  Token token;
  token.read_slot(p.slots, at, p.faults);
  token.check_id(rotation, at, p.faults);

  Measure measure{};
  const Walk<Strided> walk(team, 0, heads.width);
  if (o.has(kNormalizes)) {
    measure = measure_row(p.rule, o, team, Streamed<Strided>(at.line(heads.x), walk));
  }
  const Affine<Streamed<Strided>> affine{{o, kWeight, at.line(heads.weight), walk},
                                         {o, kBias, {}, walk},
                                         heads.x.dtype,
                                         heads.x.dtype};
  const auto x = [&](int64_t column) {
    const float value = token.is_refused ? kNaN : load_entry(at, heads.x, column);
    if (!o.has(kNormalizes)) return value;
    const Chunk y = normalize(p.rule, o, measure, affine, Span<Strided>{column, 1}, all(value));
    return rounded(heads.x.dtype, y[0]);
  };

  // In place, each pair is written where it was read, and moved afterwards.
  const bool unzips =
      rotation.pairing == Pairing::interleave_half && heads.x.data == heads.out.data;
  const int64_t end = p.spectrum.first + p.spectrum.count;
  for (int64_t k = p.spectrum.first + team.lane; k < end; k += team.size) {
    const auto [from, to, a, b] = pair_rotation(rotation, o, p.spectrum, at, heads.x.dtype, k);
    const Chunk own{x(from.a), x(from.b)};
    const Chunk y =
        rotate<Mixed>(o, heads.x.dtype, own, {a.cos, b.cos}, {own[1], own[0]}, {a.sin, b.sin});
    store_entry(at, heads.out, unzips ? from.a : to.a, y[0]);
    store_entry(at, heads.out, unzips ? from.b : to.b, y[1]);
  }
  if (end < rotation.pairs) return;
  for (int64_t column = 2 * end + team.lane; column < heads.width; column += team.size) {
    store_entry(at, heads.out, column, x(column));
  }
  if (!unzips) return;
  team.sync();
  unzip(team, heads.out, at.row(heads.out), 2 * end - 1);
}

MORTAR_DEVICE void run_heads(const HeadParams& p, Options o) {
  for_each_team<Strided>(p.teams,
                         [&](const Team& team, int64_t row) { run_head(p, o, team, row); });
}

template <class L>
MORTAR_DEVICE void scatter_heads(const ScatterParams<L>& p, Options) {
  const Heads<L>& heads = p.heads;
  for_each_team<L>(p.teams, [&](const Team& team, typename L::Index row) {
    const Place<L> at(heads.grid, row);
    Token token;
    token.read_slot(p.slots, at, p.faults);
    if (token.slot < 0) return;
    const CacheWriter<L> cache(p.cache, at, token.slot * heads.count + row % heads.count, p.faults);
    Streamed<L>(at.line(heads.x), {team, 0, heads.width})
        .for_each([&](Span<L> span, const Chunk& chunk) { cache.write(span, chunk); });
  });
}

// The rotation's tables are the outputs.
MORTAR_DEVICE void fill_tables(const TablesParams& p) {
  const Rotation<Strided>& rotation = p.rotation;
  for_each_team<Strided>(p.teams, [&](const Team& team, int64_t row) {
    const Place<Strided> at(p.grid, row);
    for (int64_t i = team.lane; i < p.spectrum.count; i += team.size) {
      const int64_t k = p.spectrum.first + i;
      const CosSin angle = form_angle(at, rotation.positions, p.spectrum, k);
      const auto store = [&](int64_t column) {
        store_entry(at, rotation.cos, column, angle.cos);
        store_entry(at, rotation.sin, column, angle.sin);
      };
      if (rotation.layout == Table::pair) {
        store(k);
      } else {
        store(core::written_columns(rotation.pairing, rotation.pairs, k).a);
        store(core::written_columns(rotation.pairing, rotation.pairs, k).b);
      }
    }
  });
}

MORTAR_KERNEL(head_strided, HeadParams, 128, run_heads)
MORTAR_KERNEL(scatter_mixed, ScatterParams<Aligned>, 40, scatter_heads)
MORTAR_KERNEL(scatter_strided, ScatterParams<Strided>, 128, scatter_heads)
MORTAR_ENTRY(tables_strided, TablesParams, 128) { fill_tables(params); }

}  // namespace mortar::cuda
