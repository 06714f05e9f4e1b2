#include "config/tower.h"

#include "config/models.h"
#include "config/refusal.h"

namespace mortar::config {
namespace {

std::string text_of(const Value& value) { return value ? value.text() : ""; }

Value nested_in(const Value& config, bool vision) {
  if (vision) return first_of({config["vision_config"], config["thinker_config"]});
  return first_of({config["text_config"], config["thinker_config"], config["llm_config"],
                   config["language_config"]});
}

// Files that have no model_type, as they are not transformers'.
std::string type_of_foreign(const Value& root) {
  if (root["_diffusers_version"] || root["_class_name"] ||
      (root["attention_head_dim"] && !root["hidden_size"] && !root["head_dim"])) {
    throw Refusal(Status::unsupported,
                  "config must be from transformers, got one from diffusers, whose class decides "
                  "the RoPE; use Rope.from_frequencies");
  }
  if (!root["dim"] || !root["n_heads"]) return "";
  if (!root["rope_theta"]) {
    root["rope_theta"].refuse(Status::invalid_argument,
                              "be given in a params.json, since its readers' defaults differ");
  }
  return "params.json";
}

}  // namespace

Tower find_tower(const Value& root, bool vision) {
  Tower tower{.config = root, .model_type = root["model_type"]};
  Value outer;
  bool is_nested = false;
  while (const Value nested = nested_in(tower.config, vision)) {
    if (const Value known = find_model(text_of(tower.config["model_type"]))) outer = known;
    tower.config = nested;
    tower.model_type = first_of({nested["model_type"], tower.model_type});
    is_nested = true;
  }
  tower.type = tower.model_type ? tower.model_type.text() : type_of_foreign(tower.config);
  Value row = find_model(tower.type);

  // A vision_config that is passed on its own may bear the whole model's type, but it has a depth.
  tower.is_vision = vision || row["tower"] || (row["vision"] && !is_nested && root["depth"]);
  if (vision && !is_nested && row && !row["tower"] && !root["depth"]) {
    root["vision_config"].refuse(Status::invalid_argument, "be given for layer_type \"vision\"");
  }
  const Value part = row[tower.is_vision ? "vision" : "text"];
  if (part && (is_nested || tower.is_vision)) {
    tower.type = part.text();
    row = find_model(tower.type);
  }
  const bool fits = row["refused"] || (row["pairing"] && bool(row["tower"]) == tower.is_vision);
  if (fits) tower.model = row;
  if (outer["text"].is(tower.type)) tower.wrapper = outer;
  return tower;
}

}  // namespace mortar::config
