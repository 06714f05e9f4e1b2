#pragma once

#include <ggml.h>

#include <array>

#include "threads.h"

namespace mortar::ggml {

// One for all of ggml's streams. It has no threads of its own.
const Context& cpu();

bool supports(const ggml_tensor& node);

// One of ggml's streams, which runs the splits that the scheduler gives it.
class Backend {
 public:
  void set_threads(int count) { threads_.set_count(count); }
  ggml_status compute(const ggml_cgraph& graph);

  // Says how many nodes ran here, since ggml passes over a back end in silence.
  void log_tally() const;

 private:
  bool run_fused(const ggml_cgraph& graph, int index, const Launch& launch);

  Threads threads_;
  std::array<int64_t, GGML_OP_COUNT> ran_alone_ = {};
  int64_t ran_fused_ = 0;
};

}  // namespace mortar::ggml
