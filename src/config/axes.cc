#include "config/axes.h"

#include <numeric>

#include "config/refusal.h"
#include "ops/spectrum.h"

namespace mortar::config {
namespace {

bool is_unknown(const Settings& settings) { return settings.has_config() && !settings.model(); }

}  // namespace

void spread_over_axes(Settings& settings, const Unscaled& unscaled, Spectrum& spectrum) {
  if (is_unknown(settings)) {
    settings.rope_type().refuse(
        Status::unsupported,
        "not be axial for an unknown model_type, as models order their axes differently",
        "for height and then width, use Rope's scaling; for another order, give axes to "
        "Rope.from_frequencies");
  }
  const Value order = settings.model()["axes"];
  const int64_t axes = order.is("three") ? 3 : 2;
  if (unscaled.rotary_dim % (2 * axes) != 0) {
    throw Refusal(Status::invalid_shape,
                  "the rotated width must be a multiple of 4 for axial RoPE, got " +
                      std::to_string(unscaled.rotary_dim));
  }
  const bool in_turn = order.is("width_first_in_turn");
  const bool is_swapped = in_turn || order.is("width_first");
  const int64_t per_axis = unscaled.rotary_dim / (2 * axes);
  for (int64_t k = 0; k < axes * per_axis; ++k) {
    const int64_t axis = in_turn ? k % 2 : k / per_axis;
    const int64_t step =
        axes * (in_turn ? k / 2 : k % per_axis) + (order.is("alternate_frequencies") ? axis : 0);
    spectrum.axes[k] = static_cast<int32_t>(is_swapped ? 1 - axis : axis);
    spectrum.frequencies[k] = ops::plain_frequency(unscaled.base, step, unscaled.rotary_dim);
  }
  spectrum.num_axes = axes;
}

void assign_sections(Settings& settings, Spectrum& spectrum) {
  const Value order = settings.model()["axes"];
  if (order.is("two_in_turn")) {
    for (size_t k = 0; k < spectrum.axes.size(); ++k)
      spectrum.axes[k] = static_cast<int32_t>(k % 2);
    spectrum.num_axes = 2;
    return;
  }
  const Value list = settings.use(
      "mrope_section",
      first_of({settings.inside("mrope_section"), settings.by_default("mrope_section")}));
  const auto is_mrope = [](const Value& type) { return type && type.text() == "mrope"; };
  const bool is_qwens = is_mrope(settings.inside("rope_type")) || is_mrope(settings.inside("type"));
  if (!list && !is_qwens) return;
  std::vector<int64_t> sections;
  for (const Value& item : list.items()) sections.push_back(item.count(0));
  if (sections.size() != 3) list.refuse(Status::invalid_shape, "be 3 counts");

  // A known model has one way, whatever the file says.
  const Value interleaved = settings.use(
      "mrope_interleaved",
      first_of({settings.by_default("mrope_interleaved"), settings.inside("mrope_interleaved")}));
  if (!interleaved && !is_qwens && is_unknown(settings)) {
    settings.inside("mrope_interleaved")
        .refuse(Status::unsupported,
                "be given for an unknown model_type, as models order their axes differently",
                "for runs, or for axes in turn, add it; for another order, give axes to "
                "Rope.from_frequencies");
  }
  const bool in_turn = interleaved && interleaved.flag();
  const int64_t pairs = std::ssize(spectrum.axes);
  if (!in_turn && std::reduce(sections.begin(), sections.end()) != pairs) {
    list.refuse(Status::invalid_shape, "add up to the " + std::to_string(pairs) + " pairs");
  }
  for (int64_t k = 0; k < pairs; ++k) {
    int64_t axis = in_turn ? (k / 3 < sections[k % 3] ? k % 3 : 0)
                           : (k >= sections[0]) + (k >= sections[0] + sections[1]);
    if (order.is("height_and_width_first")) axis = axis == 2 ? 0 : 1 + k % 2;
    spectrum.axes[k] = static_cast<int32_t>(axis);
  }
  spectrum.num_axes = 3;
}

}  // namespace mortar::config
