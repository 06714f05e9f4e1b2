#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "config/models.h"
#include "config/tower.h"

namespace mortar::config {

// Where the RoPE settings of one tower and one type of layer are, and a record of what was read.
// A setting is looked for `inside` rope_parameters, then `outside` it, then in the model's
// defaults.
class Settings {
 public:
  // From a config.json. `layer_type` is empty where none was given.
  Settings(const Json& config, std::string layer_type);
  // From a rope_parameters alone.
  explicit Settings(const Value& parameters) : parameters_{parameters} {}
  Settings(const Settings&) = delete;  // its values point into it

  const Value& model() const { return tower_.model; }  // false for an unknown one
  const Tower& tower() const { return tower_; }
  bool has_config() const { return bool(root_); }
  const std::string& layer_type() const { return layer_type_; }
  bool is_vision() const { return tower_.is_vision; }

  Value inside(std::string_view key) const;
  Value outside(std::string_view key) const;
  Value by_default(std::string_view key) const;
  Value outside_or_default(std::string_view key) const;
  // Whether a key that only some models have counts for this one. All do for an unknown model.
  bool honours(std::string_view key) const;
  Value if_honoured(std::string_view key) const;
  // The same for a key that is one family's own, and counts for no unknown model.
  bool lists_default(std::string_view key) const {
    return by_default(key) || by_default(key).is_null();
  }
  Value if_listed(std::string_view key) const {
    return lists_default(key) ? outside_or_default(key) : Value();
  }

  // These have several spellings. Only the base falls back on the model's default.
  Value rope_type() const;
  Value base() const;
  Value share() const;

  std::vector<Value> all_inside() const;

  // Each adds a line to the explanation. `use` returns its value, and passes over an absent one.
  void explain(std::string_view setting, const std::string& value, const std::string& source);
  Value use(std::string_view setting, const Value& value);

  // Also names the keys outside that look like RoPE settings, and were not read.
  std::string finish(int64_t head_dim);

 private:
  // How the older spelling, with one rope_scaling, applies to the types of layer.
  enum class Layers { alike, only_full_scaled, both_scaled, compressed };

  bool is_quotient(const Value& head_dim) const;
  void check_model() const;
  Layers layers() const;
  void choose_parameters();
  void choose_layer(const Value& scaling, const Value& parameters, Layers layers);
  void check_layer_type(const std::vector<std::string>& known) const;
  Value layer_override(std::string_view key) const;

  Value root_;
  Tower tower_;
  std::string layer_type_;
  Value defaults_;
  Value wrappers_defaults_;
  std::vector<Value> parameters_;  // the first with a key wins
  std::set<std::string> used_;
  std::string explanation_;
};

}  // namespace mortar::config
