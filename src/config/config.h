// Ropes from transformers' settings: a whole config.json, or a rope_parameters beside plain
// options.
#pragma once

#include "ops/spectrum.h"

namespace mortar::config {

bool build(ops::Checker& check, const mortar_config_rope_options& options, mortar_rope& rope);
bool build(ops::Checker& check, const mortar_rope_options& options, mortar_rope& rope);

}  // namespace mortar::config
