// Tensors of more than 2^31 elements, all in memory. `make check-huge` runs these, in 18 GiB.
// A short piece repeats, and its length is no power of two, so an offset that wraps lands wrong.
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>

#include "problems/compare.h"
#include "problems/families.h"

namespace mortar::tools {
namespace {

constexpr int64_t kPast = (int64_t{1} << 31) + (1 << 20);

Context under_test() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  return Context({.device = std::getenv("DEVICE"), .host_tensors = true});
}

Array with_room_for(const Array& piece, int axis, int64_t copies) {
  Shape shape = piece.sizes();
  shape[axis] *= copies;
  return {piece.type(), shape};
}

Array repeated(const Array& piece, int axis, int64_t copies) {
  const Array all = with_room_for(piece, axis, copies);
  const int64_t size = piece.shape[axis];
  for (int64_t i = 0; i < copies; ++i) all.slice(axis, i * size, size).assign(piece);
  return all;
}

void expect_repeats(const Array& all, int axis, const Array& piece, const std::string& what) {
  for (int64_t first = 0, size = piece.shape[axis]; first < all.shape[axis]; first += size) {
    expect_same_bits(all.slice(axis, first, size), piece, what);
  }
}

int64_t bytes_that_repeat(const Problem& problem) {
  int64_t bytes = 0;
  for (const Array& input : problem.inputs)
    bytes += input.shape[kTokenAxis] > 1 ? input.bytes() : 0;
  for (const Array& output : problem.outputs) bytes += output.bytes();
  return bytes;
}

// One that fits in memory, and has summed gradients if its family does. Those are in f32.
Problem draw_piece(const Family& family) {
  Random random(1);
  const Array x = bell_array(random, DType::bf16, {1, 63, 7, 128});
  const auto is_f32 = [](const Array& sums) { return !sums || sums.type() == DType::f32; };
  for (int draw = 0; draw < 1000; ++draw) {
    Problem piece = family.draw(random, x);
    if (bytes_that_repeat(piece) > x.bytes() * 17 / 4) continue;
    if (family.by_rows() || !piece.name.starts_with("backward")) return piece;
    if (!piece.runs_in_parts && std::ranges::all_of(std::span(piece.outputs).last(2), is_f32)) {
      return piece;
    }
  }
  throw Failure("no problem of this family fits");
}

// Within half of what one piece adds to the largest sum.
void expect_sums(const Array& got, const Array& piece, int64_t copies, const std::string& what) {
  std::vector<double> sums = piece.values();
  const auto [least, most] = std::ranges::minmax(sums);
  for (double& sum : sums) sum *= static_cast<double>(copies);
  expect_near(got, sums, std::max(-least, most) / 2, what);
}

struct ManyRows : testing::TestWithParam<Family> {};

TEST_P(ManyRows, GiveWhatAFewDo) {
  const Context context = under_test();
  const Problem piece = draw_piece(GetParam());
  const Arrays want = piece.solve(context);
  const int64_t copies = kPast / piece.inputs[0].count() + 1;
  const size_t by_rows = want.size() - piece.whole_outputs;

  Problem huge = piece;
  for (Array& input : huge.inputs) {
    if (input && input.shape[kTokenAxis] > 1) input = repeated(input, kBatchAxis, copies);
  }
  for (Array& output : std::span(huge.outputs).first(by_rows)) {
    if (output) output = with_room_for(output, kBatchAxis, copies);
  }
  std::vector<std::byte> workspace(
      workspace_bytes([&](const Launch& query) { huge.run(context, query); }));
  huge.run(context, {.workspace = workspace});

  for (size_t k = 0; k < want.size(); ++k) {
    if (!want[k]) continue;
    if (k < by_rows) {
      expect_repeats(huge.outputs[k], kBatchAxis, want[k], huge.describe());
    } else if (piece.runs_in_parts) {  // a cache, whose slots each piece writes again
      expect_same_bits(huge.outputs[k], want[k], huge.describe());
    } else {
      expect_sums(huge.outputs[k], want[k], copies, huge.describe());
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Huge, ManyRows, testing::ValuesIn(families().begin(), families().end()),
                         [](const auto& info) {
                           std::string name = info.param.name;
                           std::ranges::replace_if(
                               name, [](char c) { return isalnum(c) == 0; }, '_');
                           return name;
                         });

TEST(Huge, OneRowIsNormalisedAndQuantised) {
  const Context context = under_test();
  Random random(2);
  const Array piece = bell_array(random, DType::bf16, {1, 1, 1, 30'000});
  const Array x = repeated(piece, kColumnAxis, kPast / piece.width() + 1);
  const NormSpec layer{.kind = NormKind::layer};
  const QuantSpec int8{.quant = {.scheme = Scheme::asymmetric}};
  const Context reference({.device = "reference"});

  const Array y = norm_problem(random, x, layer).solve(context)[0];
  const Array first = y.slice(kColumnAxis, 0, piece.width());
  const Problem small = norm_problem(random, piece, layer);
  Accuracy().add(small, first, small.solve(reference)[0]);
  expect_repeats(y, kColumnAxis, first, "layer_norm");

  const Problem quantizing = quantize_problem(random, x, int8);
  quantizing.run(context);
  expect_repeats(quantizing.outputs[0], kColumnAxis,
                 quantize_problem(random, piece, int8).solve(reference)[0], "quantize");
}

TEST(Huge, TheLastSlotOfACacheAndTheLastRowOfATableAreReached) {
  const Context context = under_test();
  Random random(3);
  const Rope rope({.head_dim = 128});
  const int64_t rows = kPast / 128;
  const Array last = Array::of(DType::int32, {1}, {static_cast<double>(rows - 1)});
  const Array x = bell_array(random, DType::bf16, {1, 1, 1, 128});
  const Array got(DType::bf16, x.sizes());
  const Array want(DType::bf16, x.sizes());

  const Array cache(DType::bf16, {rows, 1, 1, 128});
  qk_norm_rope(context, rope,
               {.q = x,
                .k = x,
                .positions = last,
                .k_cache = cache,
                .slots = last,
                .q_out = got,
                .k_out = want});
  expect_same_bits(cache.slice(0, rows - 1, 1), want, "the cache");

  const Array table = cache.drop_axis(1).drop_axis(1);
  apply_rope(context, {.x = x, .cos = table, .sin = table, .position_ids = last, .out = got});
  const Array row = want.copy();
  apply_rope(context, {.x = x, .cos = row, .sin = row, .out = want});
  expect_same_bits(got, want, "the table");
}

}  // namespace
}  // namespace mortar::tools
