#include <span>

#include "backends/cuda/pipelines.h"
#include "backends/cuda/token_memory.h"

namespace mortar::cuda {
namespace {

constexpr int kMaxSharedBytes = 48 << 10;  // that a kernel gets without asking

using Cache = std::optional<core::CacheStage>;

// q, k or v. Only v has no task.
struct Part {
  const core::HeadTask* task;
  const core::CacheStage* cache;

  const core::Grid& grid() const { return task != nullptr ? task->grid : cache->grid; }
};

template <class L>
Rotation<L> rotation_of(const core::HeadTask& task, const Views<L>& views) {
  Rotation<L> rotation{.pairing = task.pairing,
                       .pairs = static_cast<typename L::Index>(task.pairs),
                       .transposed = task.transposed};
  if (task.positions) rotation.positions = views.entries(task.positions->positions);
  if (const auto& tables = task.tables) {
    rotation.layout = tables->layout;
    rotation.cos = views.entries(tables->cos.view);
    rotation.sin = views.entries(tables->sin.view);
    rotation.ids = views.entries(tables->ids);
    rotation.cos_stride = tables->cos.entry_stride;
    rotation.sin_stride = tables->sin.entry_stride;
    rotation.entries = tables->entries;
  }
  return rotation;
}

template <class L>
Heads<L> heads_of(const Part& part, Views<L>& views) {
  using Index = typename L::Index;
  const core::Grid& grid = part.grid();
  Heads<L> heads{.count = static_cast<Index>(grid.rows.shape[grid.rows.rank - 1]),
                 .width = static_cast<Index>(grid.columns.count),
                 .grid = views.grid(),
                 .x = views.chunks(part.task != nullptr ? part.task->x : part.cache->source)};
  if (part.task == nullptr) return heads;
  heads.out = views.chunks(part.task->out);
  if (part.task->norm) heads.weight = views.chunks(part.task->norm->weight);
  return heads;
}

OptionBits options_of(const core::HeadTask& task, const Slots<Strided>& slots) {
  return (task.norm ? cuda::options_of(*task.norm, task.x.dtype) : 0) |
         when(row_team(task.grid.columns.count) < kWarp, kSubWarp) |
         when(2 * task.pairs < task.grid.columns.count, kPartialRotation) |
         when(task.tables.has_value(), kTables) | when(task.round_each_step, kRoundsEachStep) |
         when(slots.view || (task.tables && task.tables->ids), kIndices);
}

OptionBits partner_options(const core::HeadTask& task) {
  if (task.pairing == Pairing::interleave) return kNeighbours;
  const int64_t held = row_team(task.grid.columns.count) * kRowChunks * kChunk;
  if (task.pairing == Pairing::half && 2 * task.pairs == held) return kHalves;
  const int64_t distance = task.pairing == Pairing::quarter ? task.pairs / 2 : task.pairs;
  return when(task.pairing == Pairing::interleave_half || distance % kChunk != 0, kScattered);
}

// False if the part does not suit the aligned kernel.
bool add_part(TokenParams& params, int index, const Part& part) {
  Views<Aligned> views(part.grid());
  const Heads<Aligned>& heads = params.parts[index] = heads_of(part, views);
  params.options |=
      views.options() | when(heads.weight && heads.weight.dtype != heads.x.dtype, kOtherTypes);
  params.teams.count += part.grid().rows.count;
  // The tables are rounded once for all parts.
  const bool shares_tables = !heads.out || (params.options & kRoundsEachStep) == 0 ||
                             heads.x.dtype == params.parts[0].x.dtype;
  const bool shares_norm = !heads.out || bool{heads.weight} == bool{params.parts[0].weight};
  if (!views.fit() || !shares_tables || !shares_norm ||
      heads.width > params.teams.size * kRowChunks * kChunk) {
    return false;
  }
  if (part.cache == nullptr) return true;
  Views<Aligned> cached(part.cache->cache_grid);
  params.caches[index] = {cached.grid(), cached.chunks(part.cache->cache),
                          views.entries(part.cache->scale)};
  return cached.fit();
}

// As many threads as leave room for their tokens' angles.
Blocks choose_blocks(TokenParams& params, size_t element_bytes) {
  for (int threads = kBlockOfTeams;; threads /= 2) {
    const int64_t teams = threads / params.teams.size;
    params.tokens = static_cast<int32_t>(divide_up(teams - 1, params.heads.size) + 1);
    const int bytes = TokenMemory(params, threads, element_bytes).bytes;
    if (bytes <= kMaxSharedBytes) return {divide_up(params.teams.count, teams), threads, bytes};
  }
}

// Launches all parts as one kernel, or returns false if they do not suit it. No part may be empty.
bool launch_together(const Launcher& launcher, std::span<const Part> parts,
                     const Slots<Strided>& slots) {
  if (parts.empty() || parts[0].task == nullptr) return false;
  const core::HeadTask& first = *parts[0].task;
  const int64_t width = first.grid.columns.count;
  if (row_team(width) > kWarp || (first.positions && first.pairs > kSpectrumPairs)) return false;

  const Views<Aligned> views(first.grid);
  TokenParams params{.options = options_of(first, slots) | partner_options(first),
                     .teams = {0, row_team(width)},
                     .pairs = Divisor::of(first.pairs),
                     .slots = {views.entries(slots.view), slots.count},
                     .rule = first.norm ? rule_of(*first.norm, width) : NormRule{},
                     .rotation = rotation_of(first, views),
                     .faults = launcher.faults()};
  for (int i = 0; i < std::ssize(parts); ++i) {
    if (!add_part(params, i, parts[i])) return false;
  }
  if (params.teams.count >= Views<Aligned>::kMaxIndex) return false;
  if (first.positions) fill(params.spectrum, *first.positions, 0, first.pairs);
  const auto& [a, b, c] = params.parts;
  const OptionBits type = type_option(a.x.dtype, {a.out.dtype, b.x.dtype, b.out.dtype, c.x.dtype});
  params.options |= type;
  params.heads = Divisor::of(a.count + b.count + c.count);
  const size_t element_bytes = type == 0 ? sizeof(float) : size_of(a.x.dtype);
  launcher.launch(Family::head, choose_blocks(params, element_bytes), params);
  return true;
}

void launch_strided(const Launcher& launcher, const core::HeadTask& task,
                    const Slots<Strided>& slots) {
  const int64_t width = task.grid.columns.count;
  Views<Strided> views(task.grid);
  HeadParams params{.options = options_of(task, slots),
                    .teams = {task.grid.rows.count, row_team(width)},
                    .heads = heads_of({&task}, views),
                    .slots = slots,
                    .rule = task.norm ? rule_of(*task.norm, width) : NormRule{},
                    .rotation = rotation_of(task, views),
                    .faults = launcher.faults(),
                    .spectrum = {.count = task.pairs}};
  if (!task.positions) return launcher.launch(Family::any_head, params);
  // In place, a second launch would measure a row that the first has rotated. So normalise first.
  if (task.norm && task.pairs > kSpectrumPairs && task.x.data == task.out.data) {
    launch(launcher,
           core::RowTask{.grid = task.grid, .x = task.x, .norm = task.norm, .out = task.out});
    params.options &= ~kNormalizes;
  }
  for (int64_t first = 0; first < task.pairs; first += kSpectrumPairs) {
    fill(params.spectrum, *task.positions, first, task.pairs);
    launcher.launch(Family::any_head, params);
  }
}

void launch_alone(const Launcher& launcher, const core::HeadTask& task,
                  const Slots<Strided>& slots) {
  const Part part{&task, nullptr};
  if (!launch_together(launcher, {&part, 1}, slots)) launch_strided(launcher, task, slots);
}

void launch_scatter(const Launcher& launcher, const core::CacheStage& stage,
                    const Slots<Strided>& slots) {
  const auto params_in = [&]<class L>(Views<L>& views, Views<L>& cached) {
    return ScatterParams<L>{views.options(),
                            {stage.grid.rows.count, team_size(stage.grid.columns.count, kChunk)},
                            heads_of({nullptr, &stage}, views),
                            {cached.grid(), cached.chunks(stage.cache), views.entries(stage.scale)},
                            {views.entries(slots.view), slots.count},
                            launcher.faults()};
  };
  Views<Aligned> aligned[] = {Views<Aligned>(stage.grid), Views<Aligned>(stage.cache_grid)};
  auto params = params_in(aligned[0], aligned[1]);
  if (aligned[0].fit() && aligned[1].fit()) return launcher.launch(Family::scatter, params);
  Views<Strided> strided[] = {Views<Strided>(stage.grid), Views<Strided>(stage.cache_grid)};
  auto any = params_in(strided[0], strided[1]);
  launcher.launch(Family::scatter, any);
}

}  // namespace

void fill(Spectrum& spectrum, const core::PositionAngles& angles, int64_t first, int64_t pairs) {
  spectrum.first = first;
  spectrum.count = std::min<int64_t>(pairs - first, kSpectrumPairs);
  spectrum.gain = static_cast<float>(angles.gain);
  spectrum.exact = angles.precision == Angles::exact;
  spectrum.one_axis = angles.one_axis;
  const void* rates = angles.revolutions + first;
  if (!spectrum.exact) rates = angles.frequencies + first;
  std::memcpy(spectrum.rates, rates, spectrum.count * sizeof(uint64_t));
  for (int64_t k = 0; k < spectrum.count; ++k) {
    spectrum.axes[k] = static_cast<uint8_t>(angles.axes[first + k]);
  }
}

void launch(const Launcher& launcher, const core::HeadTask& task) {
  launch_alone(launcher, task, {});
}

void launch(const Launcher& launcher, const core::CacheTask& task) {
  for (const Cache* cache : {&task.k, &task.v}) {
    if (*cache && (*cache)->grid.rows.count > 0)
      launch_scatter(launcher, **cache, {task.slots, task.slot_count});
  }
}

void launch(const Launcher& launcher, const core::QkvTask& task) {
  Part parts[TokenParams::kParts];
  size_t count = 0;
  const auto add = [&](const core::HeadTask* heads, const Cache& cache) {
    parts[count] = {heads, cache ? &*cache : nullptr};
    if ((heads != nullptr || cache) && parts[count].grid().rows.count > 0) ++count;
  };
  add(&task.q, {});
  add(&task.k, task.caches.k);
  add(nullptr, task.caches.v);

  const Slots<Strided> slots{task.caches.slots, task.caches.slot_count};
  if (launch_together(launcher, {parts, count}, slots)) return;
  for (const Part& part : std::span(parts, count)) {
    if (part.task != nullptr) launch_alone(launcher, *part.task, slots);
    if (part.cache != nullptr) launch_scatter(launcher, *part.cache, slots);
  }
}

void launch(const Launcher& launcher, const core::TablesTask& task) {
  TablesParams params{.grid = task.grid,
                      .rotation = {.pairing = task.pairing,
                                   .layout = task.layout,
                                   .pairs = task.pairs,
                                   .positions = task.angles.positions,
                                   .cos = task.cos,
                                   .sin = task.sin}};
  for (int64_t first = 0; first < task.pairs; first += kSpectrumPairs) {
    fill(params.spectrum, task.angles, first, task.pairs);
    params.teams = {task.grid.rows.count, team_size(params.spectrum.count, 1)};
    launcher.launch(Family::tables, params);
  }
}

}  // namespace mortar::cuda
