// mortar rope: how a model's RoPE settings were read, and the frequencies.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <numbers>
#include <optional>

#include "commands.h"
#include "mortar/mortar.hpp"

namespace mortar::tools {
namespace {

std::optional<Pairing> parse_pairing(const std::string& word) {
  if (word.empty()) return std::nullopt;
  const auto& words = detail::kWords<Pairing>;
  const auto* found = std::ranges::find(words, word);
  if (found != words.end()) return static_cast<Pairing>(found - words.begin());
  throw UsageError("--pairing must be " + pairings() + ", got \"" + word + "\"");
}

}  // namespace

std::string pairings() {
  std::string text;
  for (const char* word : detail::kWords<Pairing>)
    text.append(text.empty() ? "" : " or ").append(word);
  return text;
}

int rope(const Options& options) {
  if (options.config.empty()) throw UsageError("rope needs a config.json, or its folder");
  const Rope read = Rope::from_config({.path = options.config,
                                       .layer_type = options.layer_type,
                                       .seq_len = options.seq_len,
                                       .pairing = parse_pairing(options.pairing)});
  std::printf("%s\n", read.explanation());
  std::printf("rotated columns     %" PRId64 " of %" PRId64 "\n", read.rotary_dim(),
              read.head_dim());
  std::printf("position axes       %" PRId64 "\n", read.num_axes());
  std::printf("gain                %.10g\n\n", read.gain());
  std::printf("pair  axis  radians/position  wavelength\n");
  for (size_t k = 0; k < read.frequencies().size(); ++k) {
    const double frequency = read.frequencies()[k];
    std::printf("%4zu  %4d  %16.10e  %10.4g\n", k, read.axes()[k], frequency,
                2 * std::numbers::pi / frequency);
  }
  return 0;
}

}  // namespace mortar::tools
