// e = exp((u - peak) * gain), where u is as core::LogitRule says. From the row's sum of e come its
// probabilities, their logarithms, or the loss and gradient of core/loss.h, rounded once on store.
//
// A row of any width is measured in one trip through memory. An output takes one more read, unless
// a preset holds the row. Sums are f32 over a thread's 32 columns, and wider beyond.
#include "backends/cuda/kernels/exp.cuh"
#include "backends/cuda/kernels/rows.cuh"
#include "backends/cuda/kernels/sums.cuh"
#include "core/loss.h"

namespace mortar::cuda {

MORTAR_DEVICE float tanh_of(float x) {
  const auto e = Decay<0>::of(2 * fabsf(x));
  const float less_one = fmaf(e.excess, e.power(), e.power() - 1);
  return copysignf(quotient(less_one, less_one + 2), x);
}

MORTAR_NOINLINE Chunk capped(Chunk x) {
  return make_chunk([&](int i) { return tanh_of(x[i]); });
}

// With the headroom.
MORTAR_DEVICE Chunk exponentials(const core::LogitRule& rule, Options o, const Chunk& below_peak) {
  const Chunk t = o.has(kScaled) ? below_peak * all(rule.gain) : below_peak;
  return make_chunk([&](int i) { return DeepDecay::of(t[i]).value(); });
}

MORTAR_DEVICE Chunk logits_of(const core::LogitRule& rule, Options o, const Chunk& x) {
  const Chunk scaled = o.has(kScaled) ? x * all(rule.factor) : x;
  return o.has(kCapped) ? capped(scaled) : scaled;
}

// It is never -infinity, so a masked logit lies infinitely far below it.
struct Highest {
  float value = -FLT_MAX;

  MORTAR_DEVICE Highest operator+(Highest other) const { return {at_least(value, other.value)}; }
};

MORTAR_DEVICE Highest raised(Highest top, const Chunk& u) {
  for (const float value : u.values) top = top + Highest{value};
  return top;
}

// The u of as many columns as a team holds at once. for_each visits the chunks that are not empty.
template <class L, class T>
class Stretch {
 public:
  MORTAR_DEVICE Stretch(const core::LogitRule& rule, Options o, const Line<L>& line,
                        const Walk<L>& walk)
      : walk_(walk) {
    Held<T, kRowChunks>(line, walk).for_each([&](Span<L> span, const Chunk& x) {
      chunks_[span.slot] = logits_of(rule, o, x);
    });
  }

  template <class Visit>
  MORTAR_DEVICE void for_each(const Visit& visit) {
    walk_.template unrolled<kRowChunks>([&](Span<L> span) {
      if (span.count > 0) visit(Span<L>{span.column}, chunks_[span.slot]);
    });
  }

  // To choose is cheaper than to branch around an empty chunk.
  MORTAR_DEVICE Highest highest(Highest top) const {
    walk_.template unrolled<kRowChunks>([&](Span<L> span) {
      const float value = raised(top, chunks_[span.slot]).value;
      top.value = span.count > 0 ? value : top.value;
    });
    return top;
  }

 private:
  Walk<L> walk_;
  Chunk chunks_[kRowChunks];
};

// It is read in each pass. The columns that its last chunk lacks are -infinity.
template <class T>
struct Stretch<Strided, T> {
  template <class Visit>
  MORTAR_DEVICE void for_each(const Visit& visit) const {
#pragma unroll 1
    for (int slot = 0; slot < kRowChunks && walk.span(slot).count > 0; ++slot) {
      const Span<Strided> span = walk.span(slot);
      const Chunk given = logits_of(rule, o, line.load<T>(span));
      Chunk u = make_chunk([&](int i) { return i < span.count ? given[i] : -INFINITY; });
      visit(span, u);
    }
  }

  MORTAR_DEVICE Highest highest(Highest top) const {
    for_each([&](Span<Strided>, const Chunk& u) { top = raised(top, u); });
    return top;
  }

  const core::LogitRule& rule;
  Options o;
  Line<Strided> line;
  Walk<Strided> walk;
};

// One thread's sums, about the highest u that it knows of.
class Tally {
 public:
  MORTAR_DEVICE Tally(const core::LogitRule& rule, Options options, const Team& team)
      : rule_(rule), o_(options), team_(team) {}

  // A held stretch is left with its exponentials. If it is the only one, they are about the row's
  // peak.
  template <class Logits>
  MORTAR_DEVICE void add(Logits& stretch) {
    const Highest top = stretch.highest(peak_);
    if (o_.has(kWide)) {
      raise_to(top);
    } else {
      peak_ = team_.total(top);
    }
    float rest = 0;
    float depth = 0;
    int count = 0;
    stretch.for_each([&](auto span, Chunk& u) {
      const Chunk below = all(peak_.value) + -u;
      u = exponentials(rule_, o_, below);
      rest += sum_of(make_chunk([&](int i) { return below[i] == 0 ? 0 : u[i]; }));
      for (const float value : below.values) {
        if (value == 0) ties_ += 1;
      }
      if (o_.has(kDepth)) depth += dot(first_of(below, span.count), all(1.0F / kColumns));
      count += span.count;
    });
    rest_ = rest_ + rest;
    if (o_.has(kDepth)) sum_ += count * double{peak_.value} - kColumns * double{depth};
  }

  // The whole team's, with no target.
  MORTAR_DEVICE core::RowLogits total(double count) {
    if (o_.has(kWide)) raise_to(team_.total(peak_));
    const double ties = team_.total(ties_);
    const double rest = team_.total(double{rest_.high} + rest_.low) * kUndoHeadroom + (ties - 1);
    const double depth = o_.has(kDepth) ? peak_.value - team_.total(sum_) / count : 0;
    return {count, rule_.gain, rest == -1 ? -INFINITY : peak_.value, rest, depth, kNaN};
  }

 private:
  static constexpr int kColumns = kRowChunks * kChunk;  // whose mean depth can't overflow

  // Only the excess is rounded, so many small steps err no more than one large one.
  MORTAR_DEVICE void raise_to(Highest top) {
    const float overtaken = top.value == peak_.value ? 0 : ties_;
    const auto e = DeepDecay::of((top.value - peak_.value) * rule_.gain);
    rest_ = rest_ + overtaken * (1 / kUndoHeadroom);
    rest_ = (rest_ + rest_.high * e.excess) * (e.power() * kUndoHeadroom);
    ties_ -= overtaken;
    peak_ = top;
  }

  const core::LogitRule& rule_;
  const Options o_;
  const Team& team_;
  Highest peak_;
  float ties_ = 0;  // with the peak. They are kept out of the rest, which they would swallow
  TwoFloat rest_{};
  double sum_ = 0;  // of u
};

MORTAR_DEVICE float weight_of(const core::RowLogits& row) {
  return static_cast<float>(1 / (1 + row.rest));
}

// measure the row, or read its statistics -> [store them] -> [loss] -> [store a value per column]
template <class L, class T>
class SoftmaxRow {
 public:
  using Index = typename L::Index;

  MORTAR_DEVICE SoftmaxRow(const SoftmaxParams<L>& params, Options options, const Team& team,
                           Index row)
      : p_(params), o_(options), team_(team), at_(params.grid, row, options) {
    if (!o_.has(kTargets)) return;
    target_ = load_index(p_.targets.dtype, at_.row(p_.targets));
    if (target_ >= p_.first_column && target_ - p_.first_column < p_.width)
      column_ = static_cast<Index>(target_ - p_.first_column);
  }

  MORTAR_DEVICE void run() const {
    const bool ignored = o_.has(kTargets) && target_ == p_.ignore_index;
    core::RowLogits row{};
    if (o_.has(kSplit)) {
      row = given_statistics();
    } else if (!ignored || p_.partial) {
      row = measure();
    }
    if (o_.has(kNoOutput) && !(p_.loss && team_.leads())) return;
    if (ignored && !std::isnan(row.count)) return write_zeros();

    core::LossGradient terms{};
    if (o_.has(kTargets)) {
      row = with_checked_target(row);
      const core::RowLoss loss(row, p_.label_smoothing, p_.z_loss);
      if (p_.loss && team_.leads()) store_entry(at_, p_.loss, 0, static_cast<float>(loss.loss()));
      if (o_.has(kNoOutput)) return;
      terms = loss.gradient();
    } else if (o_.has(kLog)) {
      terms.level = static_cast<float>(core::log1p_of(row.rest));
    } else {
      terms.weight = weight_of(row);
    }
    write(row.peak, row.target, terms);
  }

 private:
  template <class Visit>
  MORTAR_DEVICE void for_each_stretch(const Visit& visit) const {
    const Line<L> x = at_.line(p_.x);
#pragma unroll 1
    for (Index begin = 0; begin < p_.width; begin += team_.size * kRowChunks * kChunk) {
      Stretch<L, T> stretch{p_.logits, o_, x, {team_, begin, p_.width}};
      visit(stretch);
    }
  }

  MORTAR_DEVICE core::RowLogits measure() const {
    Tally tally(p_.logits, o_, team_);
    for_each_stretch([&](auto& stretch) MORTAR_INLINED { tally.add(stretch); });
    core::RowLogits row = tally.total(static_cast<double>(p_.width));
    if (column_ >= 0) {
      const float scaled = load_entry(at_, p_.x, column_) * p_.logits.factor;
      row.target = o_.has(kCapped) ? tanh_of(scaled) : scaled;
    }
    if (o_.has(kDepth) && p_.partial && team_.leads()) record_of(at_, p_.partial).store(row);
    return row;
  }

  MORTAR_DEVICE core::RowLogits refused(core::Fault fault) const {
    raise(p_.faults, fault);
    return {kNaN, kNaN, kNaN, kNaN, kNaN, kNaN};
  }

  MORTAR_DEVICE core::RowLogits given_statistics() const {
    const core::StatsRecord record = record_of(at_, p_.combined);
    const core::RowLogits row = record.logits();
    const bool suits = record.tag() == core::tag_of(StatsKind::softmax) &&
                       row.gain == p_.logits.gain &&
                       static_cast<double>(p_.first_column + p_.width) <= row.count;
    return suits ? row : refused(core::Fault::stats);
  }

  MORTAR_DEVICE core::RowLogits with_checked_target(const core::RowLogits& row) const {
    if (std::isnan(row.count)) return row;  // refused already
    if (target_ < 0 || static_cast<double>(target_) >= row.count)
      return refused(core::Fault::target);
    const bool one_shard_held_it = row.target < INFINITY || std::isnan(row.rest);
    return one_shard_held_it ? row : refused(core::Fault::stats);
  }

  MORTAR_DEVICE void write_zeros() const {
    if (team_.leads()) store_entry(at_, p_.loss, 0, 0);
    if (o_.has(kNoOutput)) return;
    store_all<T>(at_.line(p_.out),
                 produced(Walk<L>(team_, 0, p_.width), [](Span<L>) { return all(0); }));
  }

  // A probability is a gradient with no level, and no factor from the chain rule.
  MORTAR_DEVICE void write(float peak, float target, const core::LossGradient& terms) const {
    const float outer = o_.has(kTargets) ? load_entry(at_, p_.dloss) * p_.logits.scale : 1;
    const auto chained = [&](const Chunk& dz, const Chunk& u) {
      return o_.has(kCapped) ? dz * all(outer) * fused(-u, u, all(1)) : dz * all(outer);
    };
    const Line<L> out = at_.output(p_.out);
    team_.sync();  // in place, every member must have read the target's logit
    for_each_stretch([&](auto& stretch) MORTAR_INLINED {
      stretch.for_each([&](Span<L> span, const Chunk& u) {
        const Chunk below = all(peak) + -u;
        const Chunk level = all(-terms.level);
        out.template store<T>(span, o_.has(kLog)
                                        ? fused(below, all(-p_.logits.gain), level)
                                        : chained(fused(exponentials(p_.logits, o_, below),
                                                        all(terms.weight * kUndoHeadroom), level),
                                                  u));
      });
    });
    // By the member that has just stored that column.
    if (column_ >= 0 && column_ / kChunk % team_.size == team_.lane)
      store_entry(at_, p_.out, column_, chained(all(terms.at_target), all(target))[0]);
  }

  const SoftmaxParams<L>& p_;
  const Options o_;
  const Team& team_;
  const Place<L> at_;
  int64_t target_ = -1;
  Index column_ = -1;  // the target's, if this shard has it
};

template <class T, class L>
MORTAR_DEVICE void run_softmax_rows(const SoftmaxParams<L>& p, Options o) {
  for_each_team<L>(p.teams, Team(p.teams.size, o.has(kSubWarp)).apart(),
                   [&](const Team& team, auto row) { SoftmaxRow<L, T>(p, o, team, row).run(); });
}

// The probabilities of rows of one stretch, from the exponentials that their sum took.
template <class T>
MORTAR_DEVICE void run_held_softmax(const SoftmaxParams<Aligned>& p, Options o) {
  for_each_team<Aligned>(p.teams, Team(p.teams.size, false), [&](const Team& team, int row) {
    const Place<Aligned> at(p.grid, row, o);
    Stretch<Aligned, T> stretch(p.logits, o, at.line(p.x), {team, 0, p.width});
    Tally tally(p.logits, o, team);
    tally.add(stretch);
    const float weight = weight_of(tally.total(p.width)) * kUndoHeadroom;
    const Line<Aligned> out = at.output(p.out);
    stretch.for_each(
        [&](Span<Aligned> span, const Chunk& e) { out.store<T>(span, e * all(weight)); });
  });
}

MORTAR_16_BIT_KERNELS(softmax, SoftmaxParams<Aligned>, 64, run_held_softmax)
MORTAR_16_BIT_KERNELS(cross_entropy, SoftmaxParams<Aligned>, 64, run_softmax_rows)
MORTAR_16_BIT_KERNELS(cross_entropy_gradient, SoftmaxParams<Aligned>, 64, run_softmax_rows)
MORTAR_KERNEL(softmax_mixed, SoftmaxParams<Aligned>, 128, run_softmax_rows<Mixed>)
MORTAR_KERNEL(softmax_strided, SoftmaxParams<Strided>, 128, run_softmax_rows<Mixed>)

// ---- dx = scale * y * (dy - the sum of dy * y), or scale * (dy - e^y * the sum of dy)

template <class Row, class L>
MORTAR_DEVICE void run_softmax_gradients(const SoftmaxGradientParams<L>& p, Options o) {
  for_each_team<L>(p.teams, [&](const Team& team, auto row) {
    const Place<L> at(p.grid, row, o);
    const Walk<L> walk(team, 0, p.width);
    const Row dy(at.line(p.dy), walk);
    const Row y(at.line(p.y), walk);
    float sum = 0;
    if (!p.row_sums || p.row_sums_out) {
      ThreadSum own;
      dy.for_each([&](Span<L> span, const Chunk& chunk) {
        own.add(o.has(kLog) ? sum_of(chunk) : dot(chunk, y[span]));
      });
      sum = team.total(own.value());
      if (team.leads()) store_entry(at, p.row_sums_out, 0, sum);
    }
    if (!p.dx) return;
    if (p.row_sums) sum = load_entry(at, p.row_sums);
    const Line<L> out = at.output(p.dx);
    dy.for_each([&](Span<L> span, const Chunk& chunk) {
      const Chunk given = y[span];
      if (!o.has(kLog))
        return out.template store<Mixed>(span, (chunk + all(-sum)) * all(p.scale) * given);
      // No logarithm of a probability is positive. The limit keeps any other y in the exp's range.
      const Chunk probabilities = make_chunk(
          [&](int i) { return Decay<0>::of(at_least(-given[i], -Decay<0>::kEnd)).value(); });
      out.template store<Mixed>(span, fused(probabilities, all(-sum), chunk) * all(p.scale));
    });
  });
}

MORTAR_KERNEL(softmax_gradient_wide, SoftmaxGradientParams<Aligned>, 64,
              run_softmax_gradients<Wide>)
MORTAR_KERNEL(softmax_gradient_strided, SoftmaxGradientParams<Strided>, 128,
              run_softmax_gradients<Streamed<Strided>>)

}  // namespace mortar::cuda
