// Which position axis each pair follows.
#pragma once

#include "config/rope_types.h"

namespace mortar::config {

// Axial RoPE gives each axis of an image the same frequencies.
void spread_over_axes(Settings& settings, const Unscaled& unscaled, Spectrum& spectrum);

// M-RoPE shares one head's pairs between time, height and width.
void assign_sections(Settings& settings, Spectrum& spectrum);

}  // namespace mortar::config
