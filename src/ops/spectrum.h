// Every RoPE variant reduces to one spectrum, built once in f64. No kernel knows their names.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ops/checker.h"

struct mortar_rope {
  int64_t head_dim = 0;
  std::vector<double> frequencies;  // an entry per pair, as in the next two
  std::vector<uint64_t> revolutions;
  std::vector<int32_t> axes;
  int64_t axes_used = 1;
  int64_t num_axes = 1;
  double gain = 1;
  mortar::Pairing pairing = mortar::Pairing::half;
  mortar::Angles angles = mortar::Angles::exact;
  std::string explanation;  // of one that was read from settings

  int64_t pairs() const { return static_cast<int64_t>(frequencies.size()); }
};

namespace mortar::ops {

bool build(Checker& check, const mortar_rope_options& options, mortar_rope& rope);
bool build(Checker& check, const mortar_ggml_rope_options& options, mortar_rope& rope);

// base^(-2 index / dims).
double plain_frequency(double base, int64_t index, int64_t dims);

// The index, not a whole number, whose plain frequency makes `revolutions` revolutions over
// `length` positions.
double pair_with_revolutions(double revolutions, double length, double base, int64_t dims);

bool check_head_dim(Checker& check, int64_t head_dim);

// The rotated width must split into the pairing's pairs, and fit in the head.
bool check_rotary_dim(Checker& check, const char* name, int64_t rotary_dim, int64_t head_dim,
                      Pairing pairing);

}  // namespace mortar::ops
