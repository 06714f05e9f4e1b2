// Softmax and cross-entropy, and their gradients.
#pragma once

#include <optional>

#include "mortar/types.hpp"

namespace mortar {

constexpr int64_t kIgnoreIndex = -100;

// See mortar_softmax_args.
struct SoftmaxArgs {
  Tensor x;
  float scale = 1;
  bool log = false;
  Tensor stats;
  Tensor out;
};

inline void softmax(const Context& context, const SoftmaxArgs& args, const Launch& launch = {}) {
  auto c = detail::sized<mortar_softmax_args>();
  c.x = args.x.get();
  c.scale = &args.scale;
  c.log = detail::code(args.log);
  c.stats = args.stats.get();
  c.out = args.out.get();
  detail::run(mortar_softmax, context, c, launch);
}

// See mortar_softmax_backward_args.
struct SoftmaxBackwardArgs {
  Tensor dy;
  Tensor y;
  float scale = 1;
  bool log = false;
  Tensor dx;
  Tensor row_sums;
  Tensor row_sums_out;
};

inline void softmax_backward(const Context& context, const SoftmaxBackwardArgs& args,
                             const Launch& launch = {}) {
  auto c = detail::sized<mortar_softmax_backward_args>();
  c.dy = args.dy.get();
  c.y = args.y.get();
  c.scale = &args.scale;
  c.log = detail::code(args.log);
  c.dx = args.dx.get();
  c.row_sums = args.row_sums.get();
  c.row_sums_out = args.row_sums_out.get();
  detail::run(mortar_softmax_backward, context, c, launch);
}

// See mortar_cross_entropy_args.
struct CrossEntropyArgs {
  Tensor logits;
  Tensor targets;
  int64_t ignore_index = kIgnoreIndex;
  float label_smoothing = 0;
  float scale = 1;
  std::optional<float> softcap;
  float z_loss = 0;
  Tensor stats;
  Tensor out;
  Tensor stats_out;
};

// See mortar_cross_entropy_backward_args.
struct CrossEntropyBackwardArgs {
  Tensor dloss;
  Tensor logits;
  Tensor targets;
  int64_t ignore_index = kIgnoreIndex;
  float label_smoothing = 0;
  float scale = 1;
  std::optional<float> softcap;
  float z_loss = 0;
  Tensor stats;
  int64_t first_column = 0;
  Tensor dlogits;
  Tensor loss;
};

namespace detail {

// With the fields that both passes have.
template <class Struct, class Args>
Struct of_loss(const Args& args) {
  auto c = sized<Struct>();
  c.logits = args.logits.get();
  c.targets = args.targets.get();
  c.ignore_index = &args.ignore_index;
  c.scale = &args.scale;
  c.softcap = pointer(args.softcap);
  c.label_smoothing = args.label_smoothing;
  c.z_loss = args.z_loss;
  c.stats = args.stats.get();
  return c;
}

}  // namespace detail

inline void cross_entropy(const Context& context, const CrossEntropyArgs& args,
                          const Launch& launch = {}) {
  auto c = detail::of_loss<mortar_cross_entropy_args>(args);
  c.out = args.out.get();
  c.stats_out = args.stats_out.get();
  detail::run(mortar_cross_entropy, context, c, launch);
}

inline void cross_entropy_backward(const Context& context, const CrossEntropyBackwardArgs& args,
                                   const Launch& launch = {}) {
  auto c = detail::of_loss<mortar_cross_entropy_backward_args>(args);
  c.dloss = args.dloss.get();
  c.first_column = args.first_column;
  c.dlogits = args.dlogits.get();
  c.loss = args.loss.get();
  detail::run(mortar_cross_entropy_backward, context, c, launch);
}

}  // namespace mortar
