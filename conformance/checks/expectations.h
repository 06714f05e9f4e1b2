// What several checks expect of a problem on the device. Each throws a Failure otherwise.
#pragma once

#include "checks/suite.h"
#include "problems/norms.h"

namespace mortar::tools {

// Nothing around its outputs has been written.
void expect_guards(const Problem& problem);

void expect_accurate(Trial& trial, const Problem& problem, Accuracy& accuracy);
void expect_reference_bits(Trial& trial, const Problem& problem);
void expect_separate_bits(Trial& trial, const Problem& problem);

// Lays the inputs out at random, puts outputs on them as `places` says, and expects the same bits.
// Each place is an output's index and an input's.
void expect_in_place(Trial& trial, Problem problem,
                     const std::vector<std::pair<size_t, size_t>>& places);

// N4, for each LayerNorm that `arrange` makes of a whole one and its spec.
void expect_large_means(Trial& trial,
                        const std::function<Problem(const Problem&, const NormSpec&)>& arrange);

}  // namespace mortar::tools
