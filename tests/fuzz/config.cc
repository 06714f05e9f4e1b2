// Fuzzes the config reader. An input is read as a config.json, and as a rope's scaling.
#include <algorithm>
#include <string>

#include "choices.h"
#include "mortar/mortar.h"

namespace mortar::fuzz {
namespace {

// A rope that was made can be made again from its description.
void require_sound(mortar_status status, mortar_rope* rope, const mortar_error& error) {
  require((status == MORTAR_OK) == (rope != nullptr), "only success makes a rope");
  require((status == MORTAR_OK) == (error.message[0] == '\0'), "a refusal alone has a message");
  if (rope == nullptr) return;
  require(*mortar_rope_explanation(rope) != '\0', "settings are explained");
  mortar_rope_options options{sizeof(options)};
  mortar_rope* again = nullptr;
  require(mortar_rope_describe(rope, &options, nullptr) == MORTAR_OK &&
              mortar_rope_create(&options, &again, nullptr) == MORTAR_OK,
          "a description makes a rope");
  require(std::isfinite(*options.gain) &&
              std::all_of(options.frequencies, options.frequencies + options.rotary_dim / 2,
                          [](double frequency) { return std::isfinite(frequency); }),
          "the gain and the frequencies are finite");
  mortar_rope_destroy(again);
  mortar_rope_destroy(rope);
}

template <class Options>
void read(mortar_status (*function)(const Options*, mortar_rope**, mortar_error*),
          const Options& options) {
  mortar_rope* rope = nullptr;
  mortar_error error{};
  const mortar_status status = function(&options, &rope, &error);
  require_sound(status, rope, error);
}

}  // namespace
}  // namespace mortar::fuzz

// The options come from the input's length, so that any config.json is a seed as it is.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr const char* kLayers[] = {nullptr, "full_attention", nullptr, "sliding_attention",
                                     "vision"};
  constexpr int64_t kLengths[] = {0, 1, 200000, INT64_MAX};
  const int32_t pairing = static_cast<int32_t>(size / 3 % 4);
  const int64_t seq_len = kLengths[size % 4];
  mortar::fuzz::read(mortar_rope_from_config, {.size = sizeof(mortar_config_rope_options),
                                               .json = data,
                                               .json_bytes = size,
                                               .layer_type = kLayers[size % 5],
                                               .seq_len = seq_len,
                                               .pairing = size % 3 == 0 ? &pairing : nullptr});
  const std::string text(data, data + size);
  mortar::fuzz::read(mortar_rope_create, {.size = sizeof(mortar_rope_options),
                                          .head_dim = 96,
                                          .base = 1e4,
                                          .scaling = text.c_str(),
                                          .seq_len = seq_len});
  return 0;
}
