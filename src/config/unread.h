// Keys that Mortar has not read, in the config of a model whose code it can't be checked against.
#pragma once

#include "config/value.h"

namespace mortar::config {

bool names_rope(const std::string& key);

// Refuses a key that could change the rotation of a head of this width.
void refuse_if_it_matters(const Value& value, int64_t head_dim);

}  // namespace mortar::config
