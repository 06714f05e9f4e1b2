// Draws the parts that operations share, and makes one call with the calling contract checked.
#pragma once

#include <memory>

#include "operands.h"

namespace mortar::fuzz {

inline Shape operator+(Shape shape, int64_t last) {
  shape.push_back(last);
  return shape;
}

inline Shape leading(Shape shape) {
  shape.pop_back();
  return shape;
}

using Rope = std::unique_ptr<mortar_rope, decltype(&mortar_rope_destroy)>;

class Call {
 public:
  explicit Call(std::span<const uint8_t> bytes) : choose(bytes) {}

  Choices choose;
  Operands with{choose};

  mortar_dtype float_type() {
    return choose.sometimes() ? MORTAR_F32 + choose.below(3) : usual_type_;
  }
  mortar_dtype index_type() { return choose.among({MORTAR_INT32, MORTAR_INT64}); }
  int64_t size() { return choose.integer(choose.among({2, 1, 3, 1, 2, 5, 1, 2, 3, 70, 1, 0})); }
  // On both sides of the vectors, blocks and tiles.
  int64_t width() {
    const int64_t narrow = choose.among({8, 1, 2, 4, 6, 7, 16, 31, 32, 34, 64, 65, 128, 132});
    return choose.integer(choose.below(16) != 1 ? narrow : choose.among({257, 1024, 2052, 9000}));
  }
  Shape sizes() {
    Shape shape(choose.rarely() ? choose.below(MORTAR_MAX_RANK + 1) : choose.among({1, 2, 0, 3}));
    std::ranges::generate(shape, [&] { return size(); });
    return shape;
  }
  // A shape that broadcasts to this one.
  Shape broadcast(Shape shape) {
    for (int64_t& each : shape) each = choose.sometimes() ? 1 : each;
    shape.erase(shape.begin(), shape.begin() + choose.below(std::ssize(shape) + 1));
    return shape;
  }
  // Whole rows of this shape, for a summed gradient.
  Shape summed(Shape shape, size_t axis) {
    for (size_t i = 0; i < axis; ++i) shape[i] = choose.sometimes() ? shape[i] : 1;
    return shape;
  }

  Tensor input(const Shape& shape) { return with.input(shape, float_type()); }
  Tensor output(const Shape& shape, Tensor may_replace = nullptr) {
    return with.output(shape, float_type(), may_replace);
  }
  Tensor maybe_input(const Shape& shape) { return choose.often() ? input(shape) : nullptr; }
  Tensor maybe_output(const Shape& shape) { return choose.sometimes() ? nullptr : output(shape); }
  Tensor maybe_operand(const Shape& shape) {
    return maybe_input(choose.sometimes() ? broadcast(shape) : Shape{shape.back()});
  }

  template <class Options>
  Rope create(mortar_status (*function)(const Options*, mortar_rope**, mortar_error*),
              const Options& options) {
    mortar_rope* rope = nullptr;
    const mortar_status status = explained(function(with.sized(options), &rope, &error_));
    require((status == MORTAR_OK) == (rope != nullptr), "only success makes a rope");
    return {rope, mortar_rope_destroy};
  }

  template <class Args>
  void run(mortar_status (*function)(const mortar_context*, const Args*, const mortar_launch*,
                                     mortar_error*),
           const Args& args) {
    const Args* given = with.sized(args);
    run([&](const mortar_context* context, const mortar_launch* launch) {
      return explained(function(context, given, launch, &error_));
    });
  }

  mortar_error* error() { return &error_; }
  mortar_status explained(mortar_status status);

 private:
  void run(const std::function<mortar_status(const mortar_context*, const mortar_launch*)>& call);

  mortar_dtype usual_type_ = MORTAR_F32 + choose.below(3);
  mortar_error error_{};
  mortar_error last_refusal_{};
};

// Defining one as a constant, in any file here, has the fuzzer run it. `draw` draws the arguments
// of a C function and calls it. The weight is its share of the inputs.
struct Operation {
  using Draw = void (*)(Call&);

  Operation(const char* name, Draw draw, int weight = 1) noexcept;
};

}  // namespace mortar::fuzz
