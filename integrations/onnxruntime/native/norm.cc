#include "norm.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

#include "mortar/norm.hpp"

namespace mortar::ort {
namespace {

enum Input : size_t { kWeight, kBias, kFirstTerm };
enum Output : size_t { kY, kMean, kInvStd, kSum };

struct Settings {
  NormKind kind;
  int32_t axis;
  float eps;
  Rounding rounding;
  size_t terms;
};

// As in NumPy. Mortar refuses the terms whose sizes still differ afterwards.
void broadcast(std::span<Tensor> terms) {
  const int32_t rank = std::ranges::max(terms, {}, &Tensor::rank).rank;
  for (Tensor& term : terms) {
    const int32_t missing = rank - std::exchange(term.rank, rank);
    std::shift_right(term.shape, term.shape + rank, missing);
    std::shift_right(term.strides, term.strides + rank, missing);
    std::fill_n(term.shape, missing, 1);
  }
  for (int32_t axis = 0; axis < rank; ++axis) {
    const auto sized = std::ranges::find_if(terms, [&](auto& t) { return t.shape[axis] != 1; });
    for (Tensor& term : terms) {
      if (sized == terms.end() || term.shape[axis] != 1) continue;
      term.shape[axis] = sized->shape[axis];
      term.strides[axis] = 0;
    }
  }
}

void run_norm(const Settings& settings, const Call& call) {
  std::array<Tensor, 3> terms;
  for (size_t i = 0; i < settings.terms; ++i) terms[i] = call.input(kFirstTerm + i);
  if (settings.terms > 1) broadcast({terms.data(), settings.terms});

  Tensor kept = terms[0];
  const int32_t axis = settings.axis < 0 ? settings.axis + kept.rank : settings.axis;
  std::fill(kept.shape + std::clamp(axis, 0, kept.rank), kept.shape + kept.rank, 1);
  NormArgs args{.x = terms[0],
                .weight = call.input(kWeight),
                .bias = call.input(kBias),
                .eps = settings.eps,
                .rounding = settings.rounding,
                .axis = settings.axis,
                .out = call.output(kY, shape_of(terms[0])),
                .mean = call.output(kMean, shape_of(kept)),
                .inv_std = call.output(kInvStd, shape_of(kept))};

  // The norm can do the last addition if the sum is an output. The others go ahead of it, through
  // the memory of the sum or else of y.
  const Tensor sum = call.output(kSum, shape_of(terms[0]));
  const bool has_statistics = args.mean.get() != nullptr || args.inv_std.get() != nullptr;
  if (elements_of(terms[0]) == 0 && !has_statistics) return;  // Mortar would refuse an empty row
  size_t ahead = settings.terms;
  if (sum.get() != nullptr) {
    args.residual = terms[--ahead];
    args.residual_out = sum;
  }
  const auto normalize = settings.kind == NormKind::rms ? rms_norm : layer_norm;
  if (ahead == 1) return normalize(call.context(), args, call.launch());
  args.x = sum.get() != nullptr ? sum : args.out;
  call.in_parts(args.x, [&](const Launch& launch) {
    for (size_t i = 1; i < ahead; ++i) {
      add(call.context(), {i == 1 ? terms[0] : args.x, terms[i], args.x}, launch);
    }
    normalize(call.context(), args, launch);
  });
}

Norm read_plain(Node node, NormKind kind) {
  decline_unless(node.integer("stash_type", 1) == 1, "its stash_type is not f32");
  const bool centres = kind == NormKind::layer;
  return {.nodes = {node},
          .kind = kind,
          .axis = static_cast<int32_t>(std::clamp<int64_t>(node.integer("axis", -1), -99, 99)),
          .eps = node.real("epsilon", 1e-5F),
          .terms = {node.input(0)},
          .weight = node.input(1),
          .bias = node.input(2),
          .y = node.output(0),
          .mean = centres ? node.output(1) : Value(),
          .inv_std = node.output(centres ? 2 : 1)};
}

Norm read_skip(Node node, NormKind kind) {
  const bool centres = kind == NormKind::layer;
  decline_unless(centres || !node.output(1).is_used(), "an RMSNorm has no mean");
  Norm norm{.nodes = {node},
            .kind = kind,
            .eps = node.real("epsilon", 1e-12F),
            .terms = {node.input(0), node.input(1)},
            .weight = node.input(2),
            .bias = centres ? node.input(3) : Value(),
            .y = node.output(0),
            .mean = node.output(1),
            .inv_std = node.output(2),
            .sum = node.output(3)};
  if (const Value bias = node.input(centres ? 4 : 3)) norm.terms.push_back(bias);
  return norm;
}

std::optional<Norm> read_norm(Node node) {
  const std::string type = node.type();
  if (type == "LayerNormalization") return read_plain(node, NormKind::layer);
  if (type == "RMSNormalization" || type == "SimplifiedLayerNormalization") {
    return read_plain(node, NormKind::rms);
  }
  if (type == "com.microsoft.SkipLayerNormalization") return read_skip(node, NormKind::layer);
  if (type == "com.microsoft.SkipSimplifiedLayerNormalization") {
    return read_skip(node, NormKind::rms);
  }
  return type == "ReduceMean" ? read_decomposed(node) : std::nullopt;
}

// A zero row gives zeros, as the specification wants. No subnormal floor survives flush-to-zero.
void run_l2_norm(int64_t axis, const Call& call) {
  L2NormArgs args{.x = call.input(0), .eps = FLT_MIN, .eps_mode = EpsMode::floor};
  args.out = call.output(0, shape_of(args.x));
  const int32_t rank = args.x.rank;
  if (axis < -rank || axis >= rank) {
    const std::string message = "LpNormalization: axis must be among the input's " +
                                std::to_string(rank) + ", got " + std::to_string(axis);
    throw Error(Status::out_of_range, message.c_str());
  }
  if (elements_of(args.x) == 0) return;
  // The other axes keep their order, so that those after this one still make one run of rows.
  for (int64_t* values : {args.x.shape, args.x.strides, args.out.shape, args.out.strides}) {
    int64_t* own = values + (axis + rank) % rank;
    std::rotate(own, own + 1, values + rank);
  }
  l2_norm(call.context(), args, call.launch());
}

}  // namespace

std::optional<Match> match_norm(Node node, const Taken& taken) {
  std::optional<Norm> norm = read_norm(node);
  if (!norm) return {};
  require_floats(norm->terms[0], norm->y);
  decline_unless(norm->y.is_float(), "its weight is not f32, f16 or bf16");
  decline_unless(std::isfinite(norm->eps) && norm->eps >= 0, "its epsilon is negative or infinite");
  yield_to_fusions(*norm);
  if (norm->terms.size() == 1) absorb_additions(*norm, taken);

  const Settings settings{norm->kind, norm->axis, norm->eps, norm->rounding, norm->terms.size()};
  Match match{norm->nodes,
              {norm->weight, norm->bias},
              {norm->y, norm->mean, norm->inv_std, norm->sum},
              [settings](const Call& call) { run_norm(settings, call); }};
  match.inputs.insert(match.inputs.end(), norm->terms.begin(), norm->terms.end());
  return match;
}

std::optional<Match> match_lp_norm(Node node) {
  if (!node.is("LpNormalization")) return {};
  require_floats(node.input(0), node.output());
  decline_unless(node.integer("p", 2) == 2, "Mortar has no L1 norm");
  const int64_t axis = node.integer("axis", -1);
  return Match{{node}, {node.input(0)}, {node.output()}, [axis](const Call& call) {
                 run_l2_norm(axis, call);
               }};
}

}  // namespace mortar::ort
