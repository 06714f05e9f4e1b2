#include "problems/splits.h"

#include <algorithm>

namespace mortar::tools {
namespace {

struct Shard {
  int64_t first;
  int64_t count;

  Array of(const Array& array) const {
    return array ? array.slice(kColumnAxis, first, count) : array;
  }
};

std::vector<Shard> draw_shards(Random& random, int64_t width) {
  std::vector<Shard> shards;
  for (int64_t left = std::min(random.integer(1, 5), width), first = 0; left > 0; --left) {
    const int64_t most = width - first - (left - 1);
    shards.push_back(
        {first, left == 1 ? most : random.pick({most / 2 + 1, random.integer(1, most)})});
    first += shards.back().count;
  }
  return shards;
}

// Runs every part of a launch that is in parts, since the next call checks all of this one's
// output.
template <class Call>
void finish(Launch launch, const Call& call) {
  for (launch.part = 0; launch.part < std::max<int64_t>(launch.parts, 1); ++launch.part)
    call(launch);
}

// measure(shard, inputs, stats) describes a partial_stats call, and apply(...) makes the last one.
template <class Measure, class Apply>
Problem split(Random& random, Problem problem, const Measure& measure, const Apply& apply) {
  const std::vector<Shard> shards = draw_shards(random, problem.inputs[0].width());
  Shape shape = problem.inputs[0].sizes();
  for (const int64_t records : {std::ssize(shards), int64_t{1}}) {
    shape.back() = records * kStatsWidth;
    problem.outputs.emplace_back(DType::f32, shape);
  }
  problem.name += " in " + std::to_string(shards.size()) + " shards";
  problem.operation = [=](const Context& context, const Arrays& in, const Arrays& out,
                          const Launch& launch) {
    const Array& parts = out[out.size() - 2];
    for (int64_t i = 0; i < std::ssize(shards); ++i) {
      const Array stats = Shard{i * kStatsWidth, kStatsWidth}.of(parts);
      finish(launch, [&](const Launch& how) {
        partial_stats(context, measure(shards[i], in, stats), how);
      });
    }
    const int64_t* sizes = parts.shape;
    const int64_t* steps = parts.strides;
    const Tensor stacked(parts.data, DType::f32,
                         {std::ssize(shards), sizes[0], sizes[1], sizes[2], kStatsWidth},
                         {kStatsWidth * steps[3], steps[0], steps[1], steps[2], steps[3]});
    finish(launch, [&](const Launch& how) { combine_stats(context, {stacked, out.back()}, how); });
    for (const Shard& shard : shards) apply(context, shard, in, out, launch);
  };
  return problem;
}

}  // namespace

Problem split_norm_problem(Random& random, const Problem& whole, const NormSpec& spec) {
  const auto kind = StatsKind{static_cast<int32_t>(std::min(spec.kind, NormKind::l2))};
  return split(
      random, whole,
      [kind](Shard shard, const Arrays& in, const Array& stats) {
        return PartialStatsArgs{.x = shard.of(in[0]), .kind = kind, .out = stats};
      },
      [spec](const Context& context, Shard shard, const Arrays& in, const Arrays& out,
             const Launch& launch) {
        NormArgs args{shard.of(in[0]),
                      shard.of(in[1]),
                      shard.of(in[2]),
                      spec.eps,
                      spec.weight_offset,
                      spec.rounding,
                      -1,
                      shard.of(out[0]),
                      out[1],
                      out[2]};
        args.stats = Tensor(out.back());
        run_norm(context, spec.kind, args, launch);
      });
}

Problem split_quantize_problem(Random& random, const Problem& whole, const QuantSpec& spec,
                               DType rounded_to) {
  return split(
      random, whole,
      [rounded_to](Shard shard, const Arrays& in, const Array& stats) {
        return PartialStatsArgs{shard.of(in[0]), StatsKind::range, -1,
                                shard.of(in[1]), rounded_to,       stats};
      },
      [spec, rounded_to](const Context& context, Shard shard, const Arrays& in, const Arrays& out,
                         const Launch& launch) {
        const Quantized quantized{shard.of(out[0]), out[1], out[2]};
        quantize(context,
                 {shard.of(in[0]), spec.quant, shard.of(in[1]), rounded_to, quantized, out.back()},
                 launch);
      });
}

Problem split_softmax_problem(Random& random, const Problem& whole, const SoftmaxSpec& spec) {
  return split(
      random, whole,
      [spec](Shard shard, const Arrays& in, const Array& stats) {
        return PartialStatsArgs{
            .x = shard.of(in[0]), .kind = StatsKind::softmax, .out = stats, .scale = spec.scale};
      },
      [spec](const Context& context, Shard shard, const Arrays& in, const Arrays& out,
             const Launch& launch) {
        softmax(context, {shard.of(in[0]), spec.scale, spec.log, out.back(), shard.of(out[0])},
                launch);
      });
}

Problem split_loss_problem(Random& random, const Problem& whole, const LossSpec& spec,
                           bool backward) {
  const CrossEntropyArgs& options = spec.options;
  return split(
      random, whole,
      [options](Shard shard, const Arrays& in, const Array& stats) {
        return PartialStatsArgs{.x = shard.of(in[0]),
                                .kind = StatsKind::softmax,
                                .out = stats,
                                .scale = options.scale,
                                .softcap = options.softcap,
                                .targets = without_columns(in[1]),
                                .first_column = shard.first};
      },
      [options, backward](const Context& context, Shard shard, const Arrays& in, const Arrays& out,
                          const Launch& launch) {
        CrossEntropyArgs given = options;
        given.stats = Tensor(out.back());
        run_loss(context, given, shard.of(in[0]), in[1], out[backward ? 1 : 0], {}, launch);
        if (!backward) return;
        CrossEntropyBackwardArgs args = backward_args(options);
        args.dloss = Tensor(without_columns(in[2]));
        args.logits = Tensor(shard.of(in[0]));
        args.targets = Tensor(without_columns(in[1]));
        args.stats = given.stats;
        args.first_column = shard.first;
        args.dlogits = Tensor(shard.of(out[0]));
        cross_entropy_backward(context, args, launch);
      });
}

namespace {

Problem split_softmax(Random& random, const Array& x) {
  const SoftmaxSpec spec = draw_softmax(random, x);
  return split_softmax_problem(random, softmax_problem(x, spec), spec);
}

template <bool kBackward>
Problem split_loss(Random& random, const Array& x) {
  LossSpec spec = draw_loss(random);
  spec.keeps_stats = false;
  Problem whole = loss_problem(random, x, spec);
  if (kBackward) whole = loss_gradient_problem(random, whole, spec, draw_float(random, x.type()));
  return split_loss_problem(random, whole, spec, kBackward);
}

Problem split_norm(Random& random, const Array& x) {
  const NormSpec spec = draw_norm(random, x, draw_norm_kind(random));
  return split_norm_problem(random, norm_problem(random, x, spec), spec);
}

Problem split_quantized(Random& random, const Array& x) {
  const QuantSpec spec = draw_row_quant(random);
  const DType smooth = draw_smooth(random, x);
  const DType rounded_to = draw_float(random, x.type());
  return split_quantize_problem(random, quantize_problem(random, x, spec, smooth, rounded_to), spec,
                                rounded_to);
}

const Families<70> kSplits = {
    {"split softmax", split_softmax, kAccurate | kInPlace},
    {"split cross_entropy", split_loss<false>, kReducesRows},
    {"split norm", split_norm, kInPlace},
    {"split quantize", split_quantized},
};

const Families<140> kSplitGradients = {
    {"split cross_entropy backward", split_loss<true>},
};

}  // namespace
}  // namespace mortar::tools
