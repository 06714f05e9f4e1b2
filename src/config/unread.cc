#include "config/unread.h"

#include <algorithm>
#include <initializer_list>

namespace mortar::config {
namespace {

using Words = std::initializer_list<std::string_view>;

// Each is one or more whole words of the key.
bool has(const std::string& key, Words words) {
  return std::ranges::any_of(words, [&](std::string_view word) {
    return ("_" + key + "_").find("_" + std::string(word) + "_") != std::string::npos;
  });
}

bool is_one_of(const std::string& key, Words keys) { return std::ranges::count(keys, key) > 0; }

// These were read, or lost to another spelling.
bool is_known(const std::string& key) {
  return is_one_of(
      key, {"rope_parameters", "rope_scaling", "rope_theta", "rotary_emb_base", "rotary_pct",
            "partial_rotary_factor", "rotary_dim", "rope_local_base_freq", "local_rope_theta",
            "global_rope_theta", "qk_rope_head_dim", "head_dim", "global_head_dim"});
}

bool names_head_width(const std::string& key) {
  const bool is_of_another = has(key, {"v", "value", "nope", "qk_head_dim", "index", "indexer",
                                       "mamba", "linear", "ssm", "kda", "vision", "audio"});
  return !is_of_another &&
         has(key, {"head_dim", "head_dims", "head_size", "head_width", "kv_channels", "dim_head",
                   "d_head", "d_kv", "size_per_head", "hidden_size_per_head"});
}

bool names_positions(const std::string& key) {
  return names_rope(key) || is_one_of(key, {"theta", "scaling_factor", "inv_freq"}) ||
         has(key, {"yarn", "ntk", "longrope", "xdrope", "xpos", "alibi", "use_nope", "freq_base",
                   "freq_scale", "compress_pos_emb", "position_embedding_type", "position_encoding",
                   "positional_encoding"});
}

bool is_harmless(const Value& value) {
  const std::string& key = value.key();
  if (has(key, {"mrope"})) return value.is("false");
  if (has(key, {"interleave", "interleaved", "neox", "traditional"})) return true;  // the pairing
  // The length of a table, and the layers that are rotated at all.
  if (has(key, {"max_seq_len", "no_rope_layers", "no_rope_layer_interval"})) return true;
  const bool turns_it_on = is_one_of(key, {"rope", "rotary", "use_rope", "use_rotary",
                                           "use_rotary_pos_emb", "use_rotary_embeddings"});
  if (turns_it_on) return value.is("true");
  return value.is("false") || value.is("rope") || value.is("rotary") ||
         (value.is(1) &&
          has(key, {"ratio", "factor", "scale", "fraction", "percent", "percentage"}));
}

}  // namespace

bool names_rope(const std::string& key) { return has(key, {"rope", "mrope", "rotary"}); }

void refuse_if_it_matters(const Value& value, int64_t head_dim) {
  const std::string& key = value.key();
  if (is_known(key)) return;
  if (names_head_width(key)) {
    if (value.is(static_cast<double>(head_dim))) return;
    value.refuse(Status::unsupported,
                 "be absent or " + std::to_string(head_dim) + ", as it may be the head's width",
                 "give the width as Rope's head_dim, or under that key");
  }
  if (names_positions(key) && !is_harmless(value)) {
    value.refuse(Status::unsupported,
                 "be absent, as Mortar does not know what it does in this model",
                 "remove it, or use Rope's scaling or Rope.from_frequencies");
  }
}

}  // namespace mortar::config
