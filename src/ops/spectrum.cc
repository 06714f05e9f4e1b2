#include "ops/spectrum.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <numbers>

#include "core/angles.h"

namespace mortar::ops {
namespace {

constexpr int64_t kMaxHeadDim = int64_t{1} << 24;
constexpr int64_t kMaxAxes = 64;
// Above any model's, and low enough that an f32 angle stays finite at every position.
constexpr double kMaxFrequency = 0x1p32;

bool set_axes(Checker& check, const mortar_rope_options& options, mortar_rope& rope) {
  rope.axes.assign(rope.pairs(), 0);
  if (options.axes != nullptr) std::copy_n(options.axes, rope.pairs(), rope.axes.begin());
  const auto [least, most] = std::ranges::minmax(rope.axes);
  if (least < 0 || most >= kMaxAxes) {
    return check.fail(Status::out_of_range, "axes must be from 0 to %" PRId64 ", got %d",
                      kMaxAxes - 1, least < 0 ? least : most);
  }
  rope.axes_used = most + 1;
  rope.num_axes = options.num_axes != 0 ? options.num_axes : rope.axes_used;
  return (rope.num_axes >= rope.axes_used && rope.num_axes <= kMaxAxes) ||
         check.fail(Status::out_of_range,
                    "num_axes must be from %" PRId64 " to %" PRId64 ", got %" PRId64,
                    rope.axes_used, kMaxAxes, rope.num_axes);
}

namespace ggml {

enum Mode : int32_t { kNormal = 0, kNeox = 2, kMrope = 8, kVision = 24, kImrope = 40 };

bool is_sectioned(int32_t mode) { return mode == kMrope || mode == kVision || mode == kImrope; }

bool check_sections(Checker& check, const mortar_ggml_rope_options& options) {
  const auto [a, b, c, d] = options.sections;
  const char* expected = nullptr;
  if (std::min({a, b, c, d}) < 0 || std::max({a, b, c}) == 0) {
    expected = "not be negative, and one of the first three must be positive";
  } else if (options.mode == kVision && (a == 0 || (b == 0 && c > 0) || (c == 0 && d > 0))) {
    expected = "have the empty ones last in vision mode";  // ggml would miss a restart
  }
  return expected == nullptr ||
         check.fail(Status::out_of_range, "sections must %s, got (%d, %d, %d, %d)", expected, a, b,
                    c, d);
}

bool check_options(Checker& check, const mortar_ggml_rope_options& options) {
  if (options.mode != kNormal && options.mode != kNeox && !is_sectioned(options.mode)) {
    return check.fail(Status::invalid_argument, "mode must be 0, 2, 8, 24 or 40, got %d",
                      options.mode);
  }
  if (!check_head_dim(check, options.head_dim) ||
      !check_rotary_dim(check, "n_dims", options.n_dims, options.head_dim, Pairing::half)) {
    return false;
  }
  if (options.mode == kVision && 2 * options.n_dims != options.head_dim) {
    return check.fail(Status::invalid_shape,
                      "n_dims must be half of head_dim %" PRId64 " in vision mode, got %" PRId64,
                      options.head_dim, options.n_dims);
  }
  return (!is_sectioned(options.mode) || check_sections(check, options)) &&
         check.positive("freq_base", options.freq_base) &&
         check.positive("freq_scale", options.freq_scale) &&
         check.finite("ext_factor", options.ext_factor) &&
         check.finite("attn_factor", options.attn_factor) &&
         (options.ext_factor == 0 ||
          (check.not_negative("n_ctx_orig", static_cast<double>(options.n_ctx_orig)) &&
           check.positive("beta_fast", options.beta_fast) &&
           check.positive("beta_slow", options.beta_slow)));
}

bool check_factors(Checker& check, const mortar_ggml_rope_options& options, int64_t pairs) {
  if (options.freq_factors == nullptr) return true;
  if (options.num_freq_factors < pairs) {
    return check.fail(Status::invalid_shape,
                      "freq_factors must have one entry for each of %" PRId64
                      " pairs, got %" PRId64,
                      pairs, options.num_freq_factors);
  }
  return std::all_of(options.freq_factors, options.freq_factors + pairs,
                     [&](double factor) { return check.positive("freq_factors", factor); });
}

struct Slot {
  int32_t axis;
  int64_t frequency_index;
};

Slot slot_of(const mortar_ggml_rope_options& options, int64_t k) {
  if (!is_sectioned(options.mode)) return {0, k};
  const int32_t* sections = options.sections;
  int64_t slot = k % (int64_t{sections[0]} + sections[1] + sections[2] + sections[3]);
  if (options.mode == kImrope) {
    const auto axis = static_cast<int32_t>(slot % 3);
    return {slot / 3 < sections[axis] ? axis : 3, k};
  }
  int32_t axis = 0;
  while (slot >= sections[axis]) slot -= sections[axis++];
  return {axis, options.mode == kVision ? slot : k};
}

// The share of pair k's frequency that YaRN leaves unscaled.
double unscaled_share(const mortar_ggml_rope_options& options, int64_t k) {
  if (options.ext_factor == 0) return 0;
  const auto dims = static_cast<double>(options.n_dims);
  const auto pair_of = [&](double revolutions) {
    return pair_with_revolutions(revolutions, static_cast<double>(options.n_ctx_orig),
                                 options.freq_base, options.n_dims);
  };
  const double low = std::max(0.0, std::floor(pair_of(options.beta_fast)));
  const double high = std::min(dims - 1, std::ceil(pair_of(options.beta_slow)));
  const double ramp = (static_cast<double>(k) - low) / std::max(1e-3, high - low);
  return options.ext_factor * (1 - std::clamp(ramp, 0.0, 1.0));
}

}  // namespace ggml
}  // namespace

double plain_frequency(double base, int64_t index, int64_t dims) {
  return std::pow(base, -2.0 * static_cast<double>(index) / static_cast<double>(dims));
}

double pair_with_revolutions(double revolutions, double length, double base, int64_t dims) {
  const double wavelength = length / revolutions;
  return static_cast<double>(dims) * std::log(wavelength / (2 * std::numbers::pi)) /
         (2 * std::log(base));
}

bool check_head_dim(Checker& check, int64_t head_dim) {
  if (head_dim > 0 && head_dim <= kMaxHeadDim) return true;
  return check.fail(head_dim == 0 ? Status::empty_row : Status::invalid_shape,
                    "head_dim must be from 1 to 2^24, got %" PRId64, head_dim);
}

bool check_rotary_dim(Checker& check, const char* name, int64_t rotary_dim, int64_t head_dim,
                      Pairing pairing) {
  if (rotary_dim <= 0 || rotary_dim > head_dim) {
    return check.fail(Status::invalid_shape,
                      "%s must be positive and at most the head's width %" PRId64 ", got %" PRId64,
                      name, head_dim, rotary_dim);
  }
  const bool quarter = pairing == Pairing::quarter;
  return rotary_dim % (quarter ? 4 : 2) == 0 ||
         check.fail(Status::invalid_shape, "%s, the rotated width, must be %s, got %" PRId64, name,
                    quarter ? "a multiple of 4 for the quarter pairing" : "even", rotary_dim);
}

bool build(Checker& check, const mortar_rope_options& options, mortar_rope& rope) {
  const int64_t dims = options.rotary_dim != 0 ? options.rotary_dim : options.head_dim;
  rope.head_dim = options.head_dim;
  rope.pairing = Pairing{options.pairing};
  rope.angles = Angles{options.angles};
  rope.gain = options.gain != nullptr ? *options.gain : 1;
  const bool valid = check.option<Pairing>("pairing", options.pairing) &&
                     check.option<Angles>("angles", options.angles) &&
                     check_head_dim(check, options.head_dim) &&
                     check_rotary_dim(check, "rotary_dim", dims, options.head_dim, rope.pairing) &&
                     check.finite("gain", static_cast<float>(rope.gain)) &&
                     (options.frequencies != nullptr || check.positive("base", options.base));
  if (!valid) return false;

  for (int64_t k = 0; k < dims / 2; ++k) {
    const double frequency = options.frequencies != nullptr
                                 ? options.frequencies[k]
                                 : plain_frequency(options.base, k, dims);
    if (!(std::abs(frequency) <= kMaxFrequency)) {
      return check.fail(Status::out_of_range,
                        "frequencies must be at most 2^32 in size, got %g for pair %" PRId64,
                        frequency, k);
    }
    rope.frequencies.push_back(frequency);
    rope.revolutions.push_back(core::revolutions_of(frequency));
  }
  return set_axes(check, options, rope);
}

bool build(Checker& check, const mortar_ggml_rope_options& options, mortar_rope& rope) {
  const int64_t pairs = options.mode == ggml::kVision ? options.n_dims : options.n_dims / 2;
  if (!ggml::check_options(check, options) || !ggml::check_factors(check, options, pairs)) {
    return false;
  }
  std::vector<double> frequencies;
  std::vector<int32_t> axes;
  for (int64_t k = 0; k < pairs; ++k) {
    const ggml::Slot slot = ggml::slot_of(options, k);
    const double plain = plain_frequency(options.freq_base, slot.frequency_index, options.n_dims) /
                         (options.freq_factors != nullptr ? options.freq_factors[k] : 1);
    const double unscaled = ggml::unscaled_share(options, k);
    frequencies.push_back(plain * (unscaled + options.freq_scale * (1 - unscaled)));
    axes.push_back(slot.axis);
  }
  const double gain =
      options.attn_factor * (options.ext_factor == 0 ? 1 : 1 - 0.1 * std::log(options.freq_scale));
  const mortar_rope_options spectrum{
      .head_dim = options.head_dim,
      .rotary_dim = 2 * pairs,
      .frequencies = frequencies.data(),
      .axes = axes.data(),
      .num_axes = ggml::is_sectioned(options.mode) ? 4 : 1,
      .gain = &gain,
      .pairing = options.mode == ggml::kNormal ? MORTAR_PAIRING_INTERLEAVE : MORTAR_PAIRING_HALF,
      .angles = options.angles,
  };
  return build(check, spectrum, rope);
}

}  // namespace mortar::ops
