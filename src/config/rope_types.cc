#include "config/rope_types.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "config/axes.h"
#include "config/refusal.h"
#include "ops/spectrum.h"

namespace mortar::config {
namespace {

constexpr std::string_view kLongest = "max_position_embeddings";
constexpr std::string_view kTrained = "original_max_position_embeddings";
constexpr std::string_view kKeysOfEveryType[] = {
    "rope_type",         "type",   "rope_theta", "partial_rotary_factor", "mrope_section",
    "mrope_interleaved", kLongest, kTrained};

Value parameter(Settings& settings, std::string_view key) {
  return settings.use(key, settings.inside(key));
}

Value longest(const Settings& settings) {
  return first_of(
      {settings.outside(kLongest), settings.inside(kLongest), settings.by_default(kLongest)});
}

double longest_length(Settings& settings) {
  return static_cast<double>(settings.use("longest length", longest(settings)).count());
}

double trained_length(Settings& settings) {
  const Value length = first_of({settings.outside(kTrained), settings.inside(kTrained),
                                 settings.by_default(kTrained), longest(settings)});
  return static_cast<double>(settings.use("trained length", length).count(2));
}

double factor_or_ratio(Settings& settings, double trained) {
  const Value factor = parameter(settings, "factor");
  return factor ? factor.positive() : longest_length(settings) / trained;
}

// As in transformers, 0 is as good as absent for YaRN's optional numbers.
double optional_number(Settings& settings, std::string_view key, double otherwise) {
  const Value value = parameter(settings, key);
  return value && value.not_negative() != 0 ? value.not_negative() : otherwise;
}

// For the types whose frequencies change past `threshold` positions.
double sequence_length(Settings& settings, const Unscaled& unscaled, double threshold) {
  const std::string positions = std::to_string(static_cast<int64_t>(threshold));
  if (unscaled.seq_len == 0) {
    settings.explain("seq_len", "not given",
                     "so these frequencies hold up to a length of " + positions);
  } else {
    settings.explain("seq_len", std::to_string(unscaled.seq_len), "given");
  }
  return static_cast<double>(unscaled.seq_len);
}

// As if the base were times stretch^(d / (d - 2)).
void stretch_base(double stretch, const Unscaled& unscaled, Spectrum& spectrum) {
  for (int64_t k = 1; k < std::ssize(spectrum.frequencies); ++k) {
    spectrum.frequencies[k] *= ops::plain_frequency(stretch, k, unscaled.rotary_dim - 2);
  }
}

// The first Qwen stretches it for each doubling of the length.
void plain(Settings& settings, const Unscaled& unscaled, Spectrum& spectrum) {
  const Value grows = settings.use("use_dynamic_ntk", settings.if_listed("use_dynamic_ntk"));
  if (!grows || !grows.flag()) return;
  const double limit = settings.use("trained length", settings.if_listed("seq_length")).positive();
  const double length = std::max(sequence_length(settings, unscaled, limit), limit);
  stretch_base(2 * std::exp2(std::ceil(std::log2(length / limit))) - 1, unscaled, spectrum);
}

void linear(Settings& settings, const Unscaled&, Spectrum& spectrum) {
  const double factor = parameter(settings, "factor").positive();
  for (double& frequency : spectrum.frequencies) frequency /= factor;
}

void dynamic(Settings& settings, const Unscaled& unscaled, Spectrum& spectrum) {
  if (const double alpha = optional_number(settings, "alpha", 0); alpha != 0) {  // Hunyuan's
    return stretch_base(alpha, unscaled, spectrum);
  }
  const double factor = parameter(settings, "factor").positive();
  const double limit = longest_length(settings);
  const double length = std::max(sequence_length(settings, unscaled, limit), limit);
  stretch_base(1 + factor * (length / limit - 1), unscaled, spectrum);
}

double yarn_gain(Settings& settings, double factor) {
  if (const Value gain = parameter(settings, "attention_factor")) return gain.positive();
  const auto magnitude = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const double weight = optional_number(settings, "mscale", 0);
  const double all_dim = optional_number(settings, "mscale_all_dim", 0);
  return weight != 0 && all_dim != 0 ? magnitude(weight) / magnitude(all_dim) : magnitude(1);
}

void yarn(Settings& settings, const Unscaled& unscaled, Spectrum& spectrum) {
  const double trained = trained_length(settings);
  const double factor = factor_or_ratio(settings, trained);
  const auto pair_of = [&](std::string_view beta, double otherwise) {
    const double revolutions = optional_number(settings, beta, otherwise);
    return ops::pair_with_revolutions(revolutions, trained, unscaled.base, unscaled.rotary_dim);
  };
  double low = pair_of("beta_fast", 32);
  double high = pair_of("beta_slow", 1);
  if (const Value truncate = parameter(settings, "truncate"); !truncate || truncate.flag()) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, static_cast<double>(unscaled.rotary_dim - 1));
  const double width = high != low ? high - low : 1e-3;
  for (size_t k = 0; k < spectrum.frequencies.size(); ++k) {
    const double scaled = std::clamp((static_cast<double>(k) - low) / width, 0.0, 1.0);
    spectrum.frequencies[k] *= 1 - scaled + scaled / factor;
  }
  spectrum.gain = yarn_gain(settings, factor);
}

void longrope(Settings& settings, const Unscaled& unscaled, Spectrum& spectrum) {
  const size_t pairs = spectrum.frequencies.size();
  // Both are checked, so that a bad list does not wait for the first long prompt.
  for (const Value& list : {settings.inside("short_factor"), settings.inside("long_factor")}) {
    if (list.items().size() != pairs) {
      list.refuse(Status::invalid_shape,
                  "have one entry for each of " + std::to_string(pairs) + " pairs");
    }
    for (const Value& factor : list.items()) factor.positive();
  }
  const double trained = trained_length(settings);
  const bool is_long = sequence_length(settings, unscaled, trained) > trained;
  const auto factors = parameter(settings, is_long ? "long_factor" : "short_factor").items();
  for (size_t k = 0; k < pairs; ++k) spectrum.frequencies[k] /= factors[k].positive();

  if (const Value gain = parameter(settings, "attention_factor")) {
    spectrum.gain = gain.positive();
  } else {
    const double factor = std::max(factor_or_ratio(settings, trained), 1.0);
    spectrum.gain = std::sqrt(1 + std::log(factor) / std::log(trained));
  }
}

void llama3(Settings& settings, const Unscaled&, Spectrum& spectrum) {
  const double trained = trained_length(settings);
  const double factor = parameter(settings, "factor").positive();
  const double low = parameter(settings, "low_freq_factor").positive();
  const double high = parameter(settings, "high_freq_factor").positive();
  for (double& frequency : spectrum.frequencies) {
    const double revolutions = trained * frequency / (2 * std::numbers::pi);
    // Llama 4 has equal bounds, and so no ramp.
    const double kept = revolutions < low     ? 0
                        : revolutions >= high ? 1
                                              : (revolutions - low) / (high - low);
    frequency *= kept + (1 - kept) / factor;
  }
}

void proportional(Settings& settings, const Unscaled& unscaled, Spectrum& spectrum) {
  const Value share = settings.use("turning share", settings.share());
  const double factor = settings.inside("factor") ? parameter(settings, "factor").positive() : 1;
  const double columns = static_cast<double>(unscaled.rotary_dim) * (share ? share_of(share) : 1);
  const auto rotating = static_cast<size_t>(columns / 2);
  for (size_t k = 0; k < spectrum.frequencies.size(); ++k) {
    spectrum.frequencies[k] = k < rotating ? spectrum.frequencies[k] / factor : 0;
  }
}

std::vector<RopeType> rope_types() {
  return {
      {"default", plain},
      {"linear", linear, {"factor"}},
      {"dynamic", dynamic, {"factor"}},
      {"yarn",
       yarn,
       {"factor", "attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim",
        "truncate"}},
      {"longrope", longrope, {"factor", "attention_factor", "short_factor", "long_factor"}},
      {"llama3", llama3, {"factor", "low_freq_factor", "high_freq_factor"}},
      {"proportional", proportional, {"factor"}},
      {"axial", spread_over_axes},
  };
}

std::string current_name(const Settings& settings, const Value& given) {
  std::string name = given ? given.text() : "default";
  if (name == "su" || (name == "yarn" && settings.inside("long_factor"))) return "longrope";
  if (name != "default" && name != "mrope") return name;
  const Value of_model = settings.by_default("rope_type");
  return of_model ? of_model.text() : "default";
}

// transformers' YaRN passes over attn_factor, which is vLLM's.
bool is_ignored(const Settings& settings, const Value& value) {
  const Value& model = settings.model();
  return lists(model["ignores"], value.key()) ||
         (model && !model["own_code"] && value.key() == "attn_factor");
}

void check_keys(Settings& settings, const RopeType& type) {
  for (const Value& value : settings.all_inside()) {
    const bool known =
        std::ranges::count(kKeysOfEveryType, value.key()) > 0 ||
        std::ranges::count(type.keys, value.key()) > 0 ||
        (value.key() == "alpha" && type.name == "dynamic" && settings.lists_default("alpha"));
    if (!known && is_ignored(settings, value)) {
      settings.explain("not used", value.shown(), value.name());
      continue;
    }
    if (known) continue;
    std::string keys;
    for (const std::string_view key : type.keys) append(keys, key);
    value.refuse(Status::unsupported,
                 "be absent, as rope_type " + std::string(type.name) + " has no such key" +
                     (keys.empty() ? "" : " (its own are " + keys + ")"),
                 "correct it, or use Rope.from_frequencies");
  }
}

}  // namespace

RopeType read_rope_type(Settings& settings) {
  const Value given = settings.rope_type();
  if (!given && settings.is_vision() && !settings.model()) {
    given.refuse(Status::unsupported, "be given for a vision tower of unknown model_type");
  }
  const std::string name = current_name(settings, given);
  std::string names;
  for (const RopeType& type : rope_types()) {
    append(names, type.name);
    if (type.name != name) continue;
    check_keys(settings, type);
    const std::string spelling = given && given.text() != name ? " is " + given.shown() : "";
    settings.explain("rope_type", name, given ? given.name() + spelling : "not given");
    return type;
  }
  given.refuse(Status::unsupported, "be one of " + names, "for another, use Rope.from_frequencies");
}

Spectrum read_spectrum(Settings& settings, const RopeType& type, const Unscaled& unscaled) {
  Spectrum spectrum;
  for (int64_t k = 0; k < unscaled.rotary_dim / 2; ++k) {
    spectrum.frequencies.push_back(ops::plain_frequency(unscaled.base, k, unscaled.rotary_dim));
    spectrum.axes.push_back(0);
  }
  type.scale(settings, unscaled, spectrum);
  if (spectrum.num_axes == 1) {
    assign_sections(settings, spectrum);
  } else if (const Value sections = settings.inside("mrope_section")) {
    sections.refuse(Status::invalid_argument, "be absent for axial RoPE");
  }
  if (settings.model()["reversed"]) {
    for (double& frequency : spectrum.frequencies) frequency = -frequency;
  }
  return spectrum;
}

double share_of(const Value& value) {
  if (value.positive() > 1) value.refuse(Status::out_of_range, "be at most 1");
  return value.positive();
}

}  // namespace mortar::config
