// RMSNorm or LayerNorm, with the additions before it, however the model spells them.
#pragma once

#include "match.h"

namespace mortar::ort {

struct Norm {
  std::vector<Node> nodes;
  NormKind kind = NormKind::rms;
  int32_t axis = -1;
  float eps = 0;
  Rounding rounding = Rounding::once;
  std::vector<Value> terms;  // one to three, which are added in this order and then normalised
  Value weight;
  Value bias;
  Value y;
  Value mean;
  Value inv_std;
  Value sum;
};

// The norm whose mean square `node` computes, written out in elementary operators.
std::optional<Norm> read_decomposed(Node node);

// Takes in a residual Add before the norm, and a bias Add before that.
void absorb_additions(Norm& norm, const Taken& taken);

// Declines a norm that one of the runtime's larger fusions needs.
void yield_to_fusions(const Norm& norm);

}  // namespace mortar::ort
