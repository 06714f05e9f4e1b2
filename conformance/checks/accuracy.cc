// N1 and N2: how floats are loaded and rounded, and how close they are to the reference's.
#include <cmath>

#include "checks/expectations.h"
#include "checks/inputs.h"
#include "checks/suite.h"
#include "core/formats.h"

namespace mortar::tools {
namespace {

constexpr DType kHalves[] = {DType::f16, DType::bf16};

void one_rounding(Trial& trial, const Family& family) {
  for (int draw = 0; draw < 40; ++draw) {
    // Narrower rows may be computed in f64, whose one rounding is not the f32 result's.
    Problem problem = trial.draw(family, draw_shape(trial.random, 32));
    const auto solve_as = [&](DType dtype) {
      problem.outputs[0] = Array(dtype, problem.outputs[0].sizes());
      return problem.solve(trial.device)[0];
    };
    const Array wide = solve_as(DType::f32);
    for (const DType dtype : kHalves) {
      const Array narrow = solve_as(dtype);
      expect_same_bits(narrow, wide.as(dtype), problem.describe());
    }
  }
}

void every_value_loads(Trial& trial) {
  for (const DType dtype : kHalves) {
    // With a partner of 0, a cosine of 1 and a sine of 0, a column comes out as it went in.
    const Array values = without_subnormals(trial, every_value(dtype));
    const Array cos = Array::of(DType::f32, {256}, {1});
    const Array sin = Array::of(DType::f32, {256}, {0});
    for (const Pairing pairing : {Pairing::half, Pairing::interleave}) {
      for (const int64_t member : {0, 1}) {
        const auto members = [&](const Array& head) {
          return pairing == Pairing::half ? head.slice(1, 128 * member, 128)
                                          : head.slice(1, member, 128, 2);
        };
        const Array x = Array::of(dtype, {512, 256}, {0});
        const Array y(DType::f32, x.sizes());
        members(x).assign(values);
        apply_rope(trial.device, {.x = x, .cos = cos, .sin = sin, .pairing = pairing, .out = y});
        expect_near(members(y), values.values(), 0, std::string("loading ") + name_of(dtype));
      }
    }
  }
}

// The midpoint above each value of a dtype, and the f32 values on either side of it. Above the
// finite values come NaNs whose payload would carry into the sign.
Array around_every_tie(DType dtype) {
  const Array values = every_value(dtype);
  Array ties(DType::f32, {3 * values.shape[0], values.width()});
  for (int64_t i = 0; i < values.count(); ++i) {
    const double tie = values[i] + std::copysign(ulp(dtype, values[i]) / 2, values[i]);
    const uint32_t bits = std::isfinite(tie) ? std::bit_cast<uint32_t>(static_cast<float>(tie))
                                             : 0x7FFFFFFE | static_cast<uint32_t>(i) << 31;
    for (const uint32_t step : {0, 1, 2}) core::write(ties.address(3 * i + step), bits + step - 1);
  }
  return ties;
}

void every_tie_rounds(Trial& trial) {
  for (const DType dtype : kHalves) {
    const Array ties = without_subnormals(trial, around_every_tie(dtype));
    const Array want = ties.as(dtype);
    const Array y(dtype, ties.sizes());
    const Array zeros = Array::of(DType::f32, {ties.width()}, {0});
    for (const DType x_dtype : {dtype, DType::f32}) {
      const Array ones = Array::of(x_dtype, ties.sizes(), {1});
      rms_norm(trial.device, {.x = ones, .weight = ties, .eps = 0, .out = y});
      expect_same_bits(y, want, "rms_norm");
      for (const Pairing pairing : {Pairing::half, Pairing::interleave}) {
        apply_rope(trial.device,
                   {.x = ones, .cos = ties, .sin = zeros, .pairing = pairing, .out = y});
        expect_same_bits(y, want, "apply_rope");
      }
    }
  }
}

void ordinary_rows(Trial& trial, const Family& family) {
  Accuracy accuracy;
  for (int draw = 0; draw < 120; ++draw) expect_accurate(trial, trial.draw(family), accuracy);
  accuracy.expect_share();
}

void add_accuracy_checks(Suite& suite) {
  constexpr Applies kCompared = Applies::beside_reference;
  suite.add_where("N1 16-bit results are the f32 result, rounded", one_rounding, kCompared,
                  kRoundsOnce);
  suite.add("N1 every 16-bit value loads exactly", every_value_loads);
  suite.add("N1 every tie rounds to even", every_tie_rounds);
  suite.add_where("N2 ordinary rows", ordinary_rows, kCompared, kAccurate);
}
const Checks kAccuracyChecks(add_accuracy_checks);

}  // namespace
}  // namespace mortar::tools
