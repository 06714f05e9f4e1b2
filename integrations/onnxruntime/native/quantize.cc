// DynamicQuantizeLinear, which has one scale for the whole tensor. So that all threads can work on
// it, the tensor is treated as one row that is split into shards.

#include "mortar/quantize.hpp"
#include "match.h"
#include "mortar/device.hpp"
#include "mortar/stats.hpp"

namespace mortar::ort {
namespace {

enum Output : size_t { kCodes, kScale, kZeroPoint };

constexpr int64_t kShardWidth = 8192;
constexpr int64_t kFanIn = 16;

// Some shards of one width, one after another.
struct Shards {
  int64_t first;
  int64_t count;
  int64_t width;

  Tensor of(const Tensor& whole) const { return at(whole, first * kShardWidth, width); }
  Tensor records(const Tensor& all, int64_t size) const { return at(all, first * size, size); }

  Tensor at(const Tensor& whole, int64_t element, int64_t columns) const {
    const DType dtype{whole.dtype};
    return {
        static_cast<std::byte*>(whole.data) + element * size_of(dtype), dtype, {count, columns}};
  }
};

// One thread combines a row's parts, so many ranges go through a tree of small rows. A range may be
// taken twice, which lets the rows overlap where the count does not divide. Each level is written
// to the other of `ranges` and `spare`. Returns where the last is.
float* combine_ranges(const Call& call, float* ranges, float* spare, int64_t count) {
  while (count > 1) {
    const int64_t parts = std::min(count, kFanIn);
    const int64_t apart = count / parts;
    count -= (parts - 1) * apart;
    const Tensor rows(ranges, DType::f32, {parts, count, kStatsWidth},
                      {apart * kStatsWidth, kStatsWidth, 1});
    combine_stats(call.context(), {.parts = rows, .out = {spare, DType::f32, {count, kStatsWidth}}},
                  call.launch());
    std::swap(ranges, spare);
  }
  return ranges;
}

void run_quantize(const Call& call) {
  const Tensor x = call.input(0);
  const Tensor codes = call.output(kCodes, shape_of(x));
  const auto deliver = [&](Output output, Direction direction, const void* from, size_t bytes) {
    const Tensor to = call.output(output, {});
    if (to.get() != nullptr) copy(call.context(), {direction, from, to.data, bytes}, call.launch());
  };
  const int64_t elements = elements_of(x);
  if (elements == 0) {
    const float one = 1;
    const uint8_t zero = 0;
    deliver(kScale, Direction::to_device, &one, sizeof(one));
    return deliver(kZeroPoint, Direction::to_device, &zero, sizeof(zero));
  }

  const Shards full{0, (elements - 1) / kShardWidth, kShardWidth};
  const Shards last{full.count, 1, elements - full.count * kShardWidth};
  const int64_t count = full.count + 1;
  const Pool::Block scratch = call.scratch(2 * count * (kStatsWidth + 1) * sizeof(float));
  auto* const words = static_cast<float*>(scratch.get());
  const Tensor parts(words, DType::f32, {count, kStatsWidth});
  const Tensor scales(words + 2 * count * kStatsWidth, DType::f32, {count});
  const Tensor zero_points(static_cast<float*>(scales.data) + count, DType::int32, {count});

  if (count > 1) {
    for (const Shards& shards : {full, last}) {
      partial_stats(
          call.context(),
          {.x = shards.of(x), .kind = StatsKind::range, .out = shards.records(parts, kStatsWidth)},
          call.launch());
    }
  }
  float* const range = combine_ranges(call, words, words + count * kStatsWidth, count);
  for (const Shards& shards : {full, last}) {
    if (shards.count == 0) continue;
    const Tensor shared(range, DType::f32, {shards.count, kStatsWidth}, {0, 1});
    const QuantizeArgs args{
        .x = shards.of(x),
        .quant = {.dtype = DType::uint8, .scheme = Scheme::onnx},
        .out = {shards.of(codes), shards.records(scales, 1), shards.records(zero_points, 1)},
        .stats = count > 1 ? shared : Tensor()};
    quantize(call.context(), args, call.launch());
  }
  static_assert(std::endian::native == std::endian::little);
  deliver(kScale, Direction::on_device, scales.data, sizeof(float));
  deliver(kZeroPoint, Direction::on_device, zero_points.data, sizeof(uint8_t));
}

}  // namespace

std::optional<Match> match_quantize(Node node) {
  if (!node.is("DynamicQuantizeLinear")) return {};
  require_floats(node.input(0), node.output(kCodes));
  decline_unless(!node.output(kCodes).only_consumer().is("MatMulInteger"),
                 "the runtime fuses it with its matrix product");
  return Match{{node},
               {node.input(0)},
               {node.output(kCodes), node.output(kScale), node.output(kZeroPoint)},
               run_quantize};
}

}  // namespace mortar::ort
