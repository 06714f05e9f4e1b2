#include "config/settings.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

#include "config/refusal.h"

namespace mortar::config {
namespace {

constexpr const char* kFull = "full_attention";
constexpr const char* kSliding = "sliding_attention";

// The keys outside rope_parameters that name RoPE, and that are read where they apply.
constexpr std::string_view kKnownOutside[] = {
    "rope_parameters",  "rope_scaling",          "rope_theta",      "rotary_emb_base",
    "rotary_pct",       "partial_rotary_factor", "rotary_dim",      "rope_local_base_freq",
    "local_rope_theta", "global_rope_theta",     "rope_interleave", "qk_rope_head_dim"};

bool names_rope(const std::string& key) {
  const std::string words = "_" + key + "_";
  return std::ranges::any_of(std::array{"_rope_", "_mrope_", "_rotary_"},
                             [&](const char* word) { return words.find(word) != words.npos; });
}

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
    : root_(config, ""), layer_type_(std::move(layer_type)) {
  choose_tower();
  choose_parameters();
}

void Settings::choose_tower() {
  const bool asked_for_vision = layer_type_ == "vision";
  if (asked_for_vision) layer_type_.clear();
  const Value nested = root_[asked_for_vision ? "vision_config" : "text_config"];
  tower_ = nested ? nested : root_;
  model_type_ = use("model_type", first_of({tower_["model_type"], root_["model_type"]}));
  const std::string type = model_type_ ? model_type_.text() : "";

  // A vision_config that is passed on its own may bear the whole model's type, but it has a depth.
  const Model* as_text = find_model(type, false);
  const Model* as_vision = find_model(type, true);
  const bool is_tower = as_vision != nullptr && (as_vision == as_text || tower_["depth"]);
  if (asked_for_vision && !nested && !is_tower && as_text != nullptr) {
    nested.refuse(Status::invalid_argument, "be given for layer_type \"vision\"");
  }
  vision_ = asked_for_vision || is_tower;
  model_ = vision_ ? as_vision : as_text;
  if (model_ == nullptr) return;
  defaults_tree_ = parse("defaults", "{" + std::string(model_->defaults) + "}");
  defaults_ = Value(defaults_tree_, type + "'s default ");
}

void Settings::choose_parameters() {
  const auto unless_empty = [](const Value& value) {
    return value.members().empty() ? Value() : value;
  };
  const Value scaling = unless_empty(outside("rope_scaling"));
  const Value current = unless_empty(outside("rope_parameters"));
  const Value chosen = first_of({scaling, current, by_default("rope_parameters")});

  Layers layers = model_ != nullptr ? model_->layers : Layers::alike;
  if (layers == Layers::alike && outside("rope_local_base_freq")) layers = Layers::only_full_scaled;
  if (layers == Layers::alike && if_honoured("local_rope_theta")) layers = Layers::both_scaled;

  if (is_per_layer(chosen)) {
    choose_layer({}, chosen, layers);
  } else if (layers != Layers::alike) {
    choose_layer(chosen, is_per_layer(current) ? current : Value(), layers);
  } else {
    if (!layer_type_.empty()) {
      std::vector<std::string> known{kFull, kSliding};
      if (const Value types = tower_["layer_types"]) {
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
  for (const Value& entry : parameters.members()) known.push_back(entry.key());
  check_layer_type(known);
  explain("layer_type", layer_type_, "given");
  if (scaling && (layer_type_ == kFull || layers == Layers::both_scaled)) {
    parameters_.push_back(scaling);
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
  for (const Value& entry : tower_["per_layer_config"].members()) {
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
  const std::vector<Value> types = tower_["layer_types"].items();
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
  const Value overridden = layer_override(key);
  return overridden ? overridden : tower_[key];
}

Value Settings::outside_or_default(std::string_view key) const {
  return first_of({outside(key), by_default(key)});
}

bool Settings::honours(std::string_view key) const {
  return model_ == nullptr || by_default(key) || by_default(key).is_null();
}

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
          : if_honoured("global_rope_theta");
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

std::string Settings::finish() {
  std::vector<Value> keys = tower_.members();
  if (!vision_ && tower_.name() != root_.name()) {
    std::ranges::move(root_.members(), std::back_inserter(keys));
  }
  std::string unused;
  for (const Value& value : keys) {
    if (!names_rope(value.key()) || used_.contains(value.name())) continue;
    // A known model's class is known to ignore the key. Another may well depend on it.
    if (model_ == nullptr && std::ranges::count(kKnownOutside, value.key()) == 0) {
      value.refuse(Status::unsupported, "be absent, as Mortar knows neither it nor the model_type",
                   "remove it, or use Rope.from_frequencies");
    }
    append(unused, value.name());
  }
  if (!unused.empty()) explanation_ += padded("not used", 20) + unused + "\n";
  if (model_ != nullptr && !model_->note.empty()) {
    explanation_ += padded("note", 20).append(model_->note) + "\n";
  }
  return explanation_;
}

}  // namespace mortar::config
