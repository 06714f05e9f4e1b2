#pragma once

#include <string>

#include "config/value.h"

namespace mortar::config {

// The part of a config that describes the language model or the vision tower.
struct Tower {
  Value config;
  Value model_type;  // as the file has it
  std::string type;  // of the row
  Value model;       // the row, or false for an unknown type
  Value wrapper;     // the row of the model around it, if that has defaults for it
  bool is_vision = false;
};

Tower find_tower(const Value& root, bool vision);

}  // namespace mortar::config
