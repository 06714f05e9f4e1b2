// The activations by their textbook formulas, with the C library's functions.
#pragma once

#include <cmath>
#include <numbers>

#include "core/gradients.h"

namespace mortar::reference {

inline double sigmoid(double t) { return 1 / (1 + std::exp(-t)); }
inline double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

struct Point {
  double value;
  double slope;
};

// x * share, where the share rises by `rise`. That vanishes faster than x can grow.
inline Point weighted(double x, double share, double rise) {
  return {x * share, std::isinf(x) ? share : share + x * rise};
}

inline Point function_at(Activation kind, double alpha, double x) {
  const double root = std::sqrt(2 / std::numbers::pi);
  const auto logistic = [&](double t, double dt) {
    return weighted(x, sigmoid(t), dt * sigmoid(t) * sigmoid(-t));
  };
  const double rectified = x < 0 ? 0 : x;
  switch (kind) {
    case Activation::silu: return logistic(alpha * x, alpha);
    case Activation::gelu: return weighted(x, normal_cdf(x), std::exp(-x * x / 2) * root / 2);
    case Activation::gelu_tanh:
      return logistic(2 * root * (x + 0.044715 * x * x * x), 2 * root * (1 + 3 * 0.044715 * x * x));
    case Activation::relu: return {rectified, x > 0 ? 1 : rectified};
    case Activation::relu2: return {rectified * rectified, 2 * rectified};
    case Activation::sigmoid: return {sigmoid(x), sigmoid(x) * sigmoid(-x)};
  }
  __builtin_unreachable();
}

// A NaN stays.
inline double at_most(double value, double limit) { return value > limit ? limit : value; }

inline double factor_of(const core::ActivationRule& rule, double up) {
  const double clamped = std::copysign(at_most(std::abs(up), rule.up_limit), up);
  return rule.up_offset != 0 ? clamped + rule.up_offset : clamped;
}

inline double activated(const core::RowTask& task, int64_t row, int64_t column) {
  const auto& [rule, up] = *task.activation;
  // A host that rounds a step has computed it in f32.
  const auto rounded = [&](double value) {
    return core::round_to(task.x.dtype, core::round_to(DType::f32, value));
  };
  const bool each_step = rule.rounding == Rounding::each_step;
  const double x = at_most(task.grid.load(task.x, row, column), rule.x_limit);
  double a = each_step && rule.kind == Activation::silu
                 ? x * rounded(sigmoid(rounded(rule.alpha * x)))
                 : function_at(rule.kind, rule.alpha, x).value;
  a = at_most(a, rule.activation_limit);
  if (rule.rounding != Rounding::once) a = rounded(a);
  if (!up) return a;
  const double v = factor_of(rule, task.grid.load(up, row, column));
  return a * (each_step ? rounded(v) : v);
}

inline Point gate_at(const core::Grid& grid, const core::GateStage& gate, int64_t row,
                     int64_t column) {
  return function_at(gate.kind, 1, grid.load(gate.view, row, column));
}

inline void write_gradients(const core::ActivationGradientTask& task, int64_t row) {
  const auto& [grid, rule, dy_view, x_view, up_view, dx, dup] = task;
  const auto holds = [](double limit, double value) {
    return std::isfinite(limit) && value >= limit;
  };
  for (int64_t column = 0; column < grid.columns.count; ++column) {
    const double dy = grid.load(dy_view, row, column);
    const double x = grid.load(x_view, row, column);
    const double up = up_view ? grid.load(up_view, row, column) : 1;
    const Point f = function_at(rule.kind, rule.alpha, at_most(x, rule.x_limit));
    const bool is_flat = holds(rule.x_limit, x) || holds(rule.activation_limit, f.value);
    grid.store(dx, row, column, is_flat ? 0 : dy * factor_of(rule, up) * f.slope);
    grid.store(
        dup, row, column,
        holds(rule.up_limit, std::abs(up)) ? 0 : dy * at_most(f.value, rule.activation_limit));
  }
}

}  // namespace mortar::reference
