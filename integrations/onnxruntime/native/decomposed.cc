// Norms as exporters write them. Steps in brackets are optional.
//
//   x -> [Cast] -> [minus its mean] = d
//   d -> square -> ReduceMean -> Add eps -> root -> d over it -> [Cast] -> [weight] -> [bias] ->
//   [Cast]

#include <algorithm>

#include "norm.h"

namespace mortar::ort {
namespace {

// The first of the last axes that a ReduceMean averages and keeps, counted from the end.
std::optional<int32_t> first_axis(Node mean) {
  if (!mean.is("ReduceMean") || mean.integer("keepdims", 1) != 1) return {};
  std::vector<int64_t> axes = mean.integers("axes");
  for (const double axis : mean.input(1).constants()) axes.push_back(static_cast<int64_t>(axis));
  const auto shape = mean.input(0).shape();
  for (int64_t& axis : axes) axis -= axis >= 0 && shape ? std::ssize(*shape) : 0;
  std::ranges::sort(axes);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    if (axes[i] != i - std::ssize(axes)) return {};
  }
  return axes.empty() ? std::nullopt : std::optional(static_cast<int32_t>(axes[0]));
}

bool is_power(Node node, double exponent) {
  return node.is("Pow") && node.input(1).scalar() == exponent;
}

// Grows a norm from its mean square: forward to y, and then back to x.
class Reader {
 public:
  explicit Reader(Node mean) : mean_(mean), square_(mean.input(0).producer()) {}

  std::optional<Norm> read() {
    const Value centred = square_.input(0);
    const bool squares = is_power(square_, 2) || (square_.is("Mul") && square_.input(1) == centred);
    const std::optional<int32_t> axis = first_axis(mean_);
    if (!squares || !axis || square_.output().only_consumer() != mean_) return {};
    norm_ = {.nodes = {square_, mean_}, .axis = *axis, .terms = {centred}, .y = mean_.output()};
    if (!take_eps() || !take_division(centred)) return {};

    const bool rounded = take_narrowing();
    norm_.weight = take_parameter("Mul");
    norm_.bias = take_parameter("Add");
    take_narrowing();
    take_centring();
    take_widening();
    if (rounded && norm_.weight && norm_.y.dtype() == norm_.terms[0].dtype()) {
      norm_.rounding = Rounding::before_weight;
    }
    return norm_;
  }

 private:
  Node next() const { return norm_.y.only_consumer(); }

  bool take_next_if(bool fits) {
    if (!fits) return false;
    norm_.nodes.push_back(next());
    norm_.y = next().output();
    return true;
  }

  bool take_eps() {
    const std::optional<double> eps = next().other_input(norm_.y).scalar();
    norm_.eps = static_cast<float>(eps.value_or(0));
    return take_next_if(next().is("Add") && eps);
  }

  bool take_division(Value centred) {
    const auto take_quotient_of = [&](bool numerator_fits) {
      return take_next_if(next().is("Div") && numerator_fits);
    };
    if (!take_next_if(is_power(next(), -0.5))) {
      if (!take_next_if(next().is("Sqrt"))) return false;
      if (take_quotient_of(next().input(0) == centred)) return true;
      const bool inverts =
          take_next_if(next().is("Reciprocal")) || take_quotient_of(next().input(0).scalar() == 1);
      if (!inverts) return false;
    }
    return take_next_if(next().is("Mul") && next().other_input(norm_.y) == centred);
  }

  bool take_narrowing() {
    const DType to = next().output().dtype();
    return take_next_if(next().is("Cast") && norm_.y.dtype() == DType::f32 &&
                        (to == DType::f16 || to == DType::bf16));
  }

  // A stored tensor that fits a row, so that it can't make the result larger than x.
  Value take_parameter(const char* type) {
    const Value parameter = next().other_input(norm_.y);
    const auto sizes = parameter.shape();
    const auto row = norm_.terms[0].shape().value_or(std::vector<int64_t>(-norm_.axis, -1));
    const auto fits = [](int64_t size, int64_t of_x) { return size == 1 || of_x != 1; };
    const bool is_stored = sizes && !parameter.producer() && std::ssize(*sizes) <= -norm_.axis &&
                           sizes->size() <= row.size() &&
                           std::equal(sizes->rbegin(), sizes->rend(), row.rbegin(), fits);
    return take_next_if(next().is(type) && is_stored) ? parameter : Value();
  }

  // Absent unless the norm alone reads its input.
  Node previous() const {
    const Value x = norm_.terms[0];
    return x.is_used_outside(norm_.nodes) ? Node() : x.producer();
  }

  void take_centring() {
    const Node difference = previous();
    const Node mean = difference.input(1).producer();
    if (difference.is("Sub") && first_axis(mean) == norm_.axis &&
        mean.input(0) == difference.input(0) && mean.output().only_consumer() == difference) {
      norm_.kind = NormKind::layer;
      norm_.nodes.insert(norm_.nodes.end(), {difference, mean});
      norm_.terms = {mean.input(0)};
    }
  }

  void take_widening() {
    const Node cast = previous();
    if (cast.is("Cast") && cast.input(0).is_float() && cast.output().dtype() == DType::f32) {
      norm_.nodes.push_back(cast);
      norm_.terms = {cast.input(0)};
    }
  }

  Node mean_;
  Node square_;
  Norm norm_;
};

}  // namespace

std::optional<Norm> read_decomposed(Node node) { return Reader(node).read(); }

}  // namespace mortar::ort
