#include "ropes.h"

#include <ggml-impl.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <mutex>
#include <numbers>
#include <vector>

namespace mortar::ggml {
namespace {

// Enough for a model with other settings in every layer.
constexpr size_t kMaxRopes = 256;

// What YaRN multiplies a pair's frequency by. Rope::from_ggml knows only the rounded ramp.
double unrounded_yarn(const GgmlRopeOptions& options, size_t pair) {
  const auto dims = static_cast<double>(options.n_dims);
  const auto pair_with = [&](double revolutions) {
    const double radians = 2 * std::numbers::pi * revolutions;
    return dims / 2 * std::log(static_cast<double>(options.n_ctx_orig) / radians) /
           std::log(options.freq_base);
  };
  const double low = std::max(0.0, pair_with(options.beta_fast));
  const double high = std::min(dims - 1, pair_with(options.beta_slow));
  const double ramp = (static_cast<double>(pair) - low) / std::max(1e-3, high - low);
  return std::lerp(options.freq_scale, 1.0, options.ext_factor * (1 - std::clamp(ramp, 0.0, 1.0)));
}

Rope make_rope(const RopeSettings& settings, std::span<const float> factors) {
  const RopeParameters& given = settings.parameters;
  const std::vector<double> wide_factors(factors.begin(), factors.end());
  const GgmlRopeOptions options{.head_dim = settings.head_dim,
                                .n_dims = given.n_dims,
                                .mode = given.mode,
                                .sections = given.sections,
                                .n_ctx_orig = given.n_ctx_orig,
                                .freq_base = given.freq_base,
                                .freq_scale = given.freq_scale,
                                .ext_factor = given.ext_factor,
                                .attn_factor = given.attn_factor,
                                .beta_fast = given.beta_fast,
                                .beta_slow = given.beta_slow,
                                .freq_factors = wide_factors};
  const Rope rope = Rope::from_ggml(options);
  std::vector<double> frequencies(rope.frequencies().begin(), rope.frequencies().end());
  if (given.unrounded_ramp != 0 && given.ext_factor != 0) {
    GgmlRopeOptions unscaled = options;
    unscaled.freq_scale = 1;
    const Rope plain = Rope::from_ggml(unscaled);
    for (size_t pair = 0; pair < frequencies.size(); ++pair) {
      frequencies[pair] = plain.frequencies()[pair] * unrounded_yarn(options, pair);
    }
  }
  // ggml runs ROPE_BACK in place, which rope_backward refuses. So it is a rotation the other way.
  if (settings.backward) std::ranges::transform(frequencies, frequencies.begin(), std::negate());
  return Rope::from_frequencies({.head_dim = rope.head_dim(),
                                 .frequencies = frequencies,
                                 .axes = rope.axes(),
                                 .num_axes = rope.num_axes(),
                                 .gain = rope.gain(),
                                 .pairing = rope.pairing()});
}

}  // namespace

Rope rope_for(const RopeSettings& settings, std::span<const float> factors) {
  struct Kept {
    RopeSettings settings;
    std::vector<float> factors;
    Rope rope;
  };
  static std::mutex mutex;
  static std::deque<Kept> ropes;

  const std::scoped_lock lock(mutex);
  for (const Kept& kept : ropes) {
    if (kept.settings == settings && std::ranges::equal(kept.factors, factors)) return kept.rope;
  }
  ropes.push_front({settings, {factors.begin(), factors.end()}, make_rope(settings, factors)});
  if (ropes.size() > kMaxRopes) ropes.pop_back();
  GGML_LOG_DEBUG("Mortar: made a rope of mode %d and base %g\n", settings.parameters.mode,
                 settings.parameters.freq_base);
  return ropes.front().rope;
}

}  // namespace mortar::ggml
