// What each model's class knows, and its config.json does not show. docs/models.md describes the
// fields of a row of models.json.
#pragma once

#include <string>

#include "config/value.h"

namespace mortar::config {

// A row of the table. It is false for an unknown type.
Value find_model(const std::string& type);

// Whether a list in a row has this word.
bool lists(const Value& list, std::string_view word);

}  // namespace mortar::config
