#include "config/settings.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "config/refusal.h"
#include "config/unread.h"

namespace mortar::config {
namespace {

constexpr const char* kFull = "full_attention";
constexpr const char* kSliding = "sliding_attention";
constexpr const char* kCompress = "compress";

bool is_per_layer(const Value& parameters) {
  const std::vector<Value> members = parameters.members();
  return !members.empty() && std::ranges::all_of(members, &Value::is_object);
}

[[noreturn]] void refuse_layer_type(const std::string& given, const std::string& expected) {
  throw Refusal(Status::invalid_argument, "layer_type must " + expected + ", got " +
                                              (given.empty() ? "nothing" : in_quotes(given)));
}

std::string padded(std::string_view text, size_t width) {
  return std::string(text).append(width - std::min(text.size(), width - 1), ' ');
}

}  // namespace

Settings::Settings(const Json& config, std::string layer_type)
    : root_(config, ""),
      tower_(find_tower(root_, layer_type == "vision")),
      layer_type_(layer_type == "vision" ? "" : std::move(layer_type)),
      defaults_(model()["defaults"].prefixed(tower_.type + "'s default ")),
      wrappers_defaults_(
          tower_.wrapper["text_defaults"].prefixed(tower_.wrapper.name() + "'s default ")) {
  use("model_type", tower_.model_type);
  check_model();
  choose_parameters();
}

// Whether it is the width that the head has anyway.
bool Settings::is_quotient(const Value& head_dim) const {
  const Value width = outside_or_default("hidden_size");
  const Value heads = outside_or_default("num_attention_heads");
  return width && heads && !lists_default("qk_rope_head_dim") &&
         head_dim.count() == width.count() / heads.count();
}

void Settings::check_model() const {
  if (const Value reason = model()["refused"]) {
    tower_.model_type.refuse(Status::unsupported, "be a model whose RoPE follows from its config",
                             reason.text());
  }
  for (const Value& only : model()["only"].members()) {
    const Value given = outside_or_default(only.key());
    if (!given || given.same_as(only)) continue;
    given.refuse(Status::unsupported, "be " + only.shown() + " for " + tower_.type,
                 "with another, use Rope and its arguments");
  }
  if (!model()["unread"]) return;
  for (const Value& key : model()["unread"].items()) {
    const Value given = outside(key.text());
    if (!given || given.same_as(by_default(key.text()))) continue;
    if (key.is("head_dim") && is_quotient(given)) continue;
    if (given.is_object() && (given.members().empty() || is_per_layer(given))) continue;
    given.refuse(Status::unsupported,
                 "be absent, as " + tower_.type + " does not read it as other models do",
                 "pass the config that transformers makes of the file");
  }
}

Settings::Layers Settings::layers() const {
  const Value word = model()["layers"];
  if (word.is("compressed")) return Layers::compressed;
  if (word.is("both_scaled")) return Layers::both_scaled;
  if (word || outside("rope_local_base_freq")) return Layers::only_full_scaled;
  return if_honoured("local_rope_theta") ? Layers::both_scaled : Layers::alike;
}

void Settings::choose_parameters() {
  const auto unless_empty = [](const Value& value) {
    return value.members().empty() ? Value() : value;
  };
  const Value scaling = unless_empty(outside("rope_scaling"));
  const Value current = unless_empty(outside("rope_parameters"));
  const Value chosen = first_of({scaling, current, by_default("rope_parameters")});

  const Layers layers = this->layers();
  if (is_per_layer(chosen)) {
    choose_layer({}, chosen, layers);
  } else if (layers != Layers::alike) {
    choose_layer(chosen, is_per_layer(current) ? current : Value(), layers);
  } else {
    if (!layer_type_.empty()) {
      std::vector<std::string> known{kFull, kSliding};
      if (const Value types = tower_.config["layer_types"]) {
        for (const Value& type : types.items()) known.push_back(type.text());
      }
      check_layer_type(known);
    }
    parameters_ = {chosen};
    used_.insert(chosen.name());
    // A rope_scaling that is added to a newer file displaces the base too, which is seldom meant.
    if (scaling && current["rope_theta"] && !inside("rope_theta") && !outside("rope_theta")) {
      scaling["rope_theta"].refuse(Status::invalid_argument,
                                   "be given, since rope_scaling replaces all of rope_parameters");
    }
  }
}

// `scaling` is for all layers at once, and `parameters` has an entry for each type.
void Settings::choose_layer(const Value& scaling, const Value& parameters, Layers layers) {
  std::vector<std::string> known;
  if (layers != Layers::alike) known = {kFull, kSliding};
  if (layers == Layers::compressed) known = {"main", kCompress};
  for (const Value& entry : parameters.members()) known.push_back(entry.key());
  check_layer_type(known);
  explain("layer_type", layer_type_, "given");
  if (scaling &&
      (layer_type_ == kFull || layer_type_ == kCompress || layers == Layers::both_scaled)) {
    parameters_.push_back(scaling);
    if (const Value more = by_default("beside_rope_scaling")) parameters_.push_back(more);
    used_.insert(scaling.name());
  }
  if (parameters) parameters_.push_back(parameters[layer_type_]);
  used_.insert(parameters.name());
}

void Settings::check_layer_type(const std::vector<std::string>& known) const {
  if (std::ranges::find(known, layer_type_) != known.end()) return;
  std::string choices;
  for (const std::string& type : std::set(known.begin(), known.end())) {
    append(choices, in_quotes(type));
  }
  refuse_layer_type(layer_type_, "be one of this config's (" + choices + ")");
}

// per_layer_config holds the values that differ from the tower's, by the index of the layer.
Value Settings::layer_override(std::string_view key) const {
  std::map<size_t, Value> overrides;
  for (const Value& entry : tower_.config["per_layer_config"].members()) {
    if (!entry[key]) continue;
    size_t index = 0;
    const char* end = entry.key().data() + entry.key().size();
    if (std::from_chars(entry.key().data(), end, index).ptr != end) {
      throw Refusal(Status::invalid_argument,
                    "per_layer_config must be keyed by layer index, got " + in_quotes(entry.key()));
    }
    overrides[index] = entry[key];
  }
  if (overrides.empty()) return {};
  if (layer_type_.empty()) {
    refuse_layer_type("", "be given, since " + overrides.begin()->second.name() + " is set");
  }
  std::vector<Value> found;
  const std::vector<Value> types = tower_.config["layer_types"].items();
  for (size_t index = 0; index < types.size(); ++index) {
    if (types[index].text() == layer_type_) found.push_back(overrides[index]);
  }
  const auto differs = [&](const Value& value) { return !value.same_as(found.front()); };
  if (std::ranges::any_of(found, differs)) {
    throw Refusal(Status::unsupported, "per_layer_config must give all " + layer_type_ +
                                           " layers the same " + std::string(key) +
                                           ", got several");
  }
  return found.empty() ? Value() : found.front();
}

Value Settings::inside(std::string_view key) const {
  for (const Value& parameters : parameters_) {
    if (Value value = parameters[key]) return value;
  }
  return parameters_.empty() ? Value()[key] : parameters_.front()[key];
}

Value Settings::outside(std::string_view key) const {
  Value overridden = layer_override(key);
  const Value own_name = model()["keys"][key];
  if (lists(model()["ignores"], key))
    return own_name ? tower_.config[own_name.text()] : Value()[key];
  if (overridden) return overridden;
  return own_name ? agreed(tower_.config[key], tower_.config[own_name.text()]) : tower_.config[key];
}

Value Settings::by_default(std::string_view key) const {
  const Value of_wrapper = wrappers_defaults_[key];
  return of_wrapper ? of_wrapper : defaults_[key];
}

Value Settings::outside_or_default(std::string_view key) const {
  return first_of({outside(key), by_default(key)});
}

bool Settings::honours(std::string_view key) const { return !model() || lists_default(key); }

Value Settings::if_honoured(std::string_view key) const {
  return honours(key) ? outside_or_default(key) : Value();
}

Value Settings::rope_type() const {
  for (const Value& parameters : parameters_) {
    if (Value type = first_of({parameters["rope_type"], parameters["type"]})) return type;
  }
  return inside("rope_type");
}

Value Settings::base() const {
  const Value of_layer_type =
      layer_type_ == kSliding
          ? first_of({outside_or_default("rope_local_base_freq"), if_honoured("local_rope_theta")})
          : if_honoured(layer_type_ == kCompress ? "compress_rope_theta" : "global_rope_theta");
  return first_of({inside("rope_theta"), of_layer_type,
                   agreed(outside("rope_theta"), outside("rotary_emb_base")),
                   by_default("rope_theta")});
}

Value Settings::share() const {
  return first_of({inside("partial_rotary_factor"),
                   agreed(outside("partial_rotary_factor"), outside("rotary_pct"))});
}

std::vector<Value> Settings::all_inside() const {
  std::vector<Value> all;
  for (const Value& parameters : parameters_) {
    std::ranges::move(parameters.members(), std::back_inserter(all));
  }
  return all;
}

void Settings::explain(std::string_view setting, const std::string& value,
                       const std::string& source) {
  explanation_ += padded(setting, 20) + padded(value, 20) + source + "\n";
}

Value Settings::use(std::string_view setting, const Value& value) {
  if (value) {
    explain(setting, value.shown(), value.name());
    used_.insert(value.name());
  }
  return value;
}

std::string Settings::finish(int64_t head_dim) {
  std::vector<Value> keys = tower_.config.members();
  if (!is_vision() && tower_.config.name() != root_.name()) {
    // Around a tower, only keys that name RoPE can be about it.
    std::ranges::copy_if(root_.members(), std::back_inserter(keys),
                         [](const Value& value) { return names_rope(value.key()); });
  }
  std::string unused;
  for (const Value& value : keys) {
    if (used_.contains(value.name())) continue;
    // A class of transformers is known to ignore the key. Another may well depend on it.
    const bool is_known = lists(model()["ignores"], value.key()) || model()["only"][value.key()];
    if (!is_known && (!model() || model()["own_code"])) refuse_if_it_matters(value, head_dim);
    if (names_rope(value.key())) append(unused, value.name());
  }
  if (!unused.empty()) explanation_ += padded("not used", 20) + unused + "\n";
  if (const Value note = model()["note"]) explanation_ += padded("note", 20) + note.text() + "\n";
  return explanation_;
}

}  // namespace mortar::config
