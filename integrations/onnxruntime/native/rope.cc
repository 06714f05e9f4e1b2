// RotaryEmbedding, standard and com.microsoft. x is [batch, heads, tokens, width] or
// [batch, tokens, heads * width].

#include "mortar/rope.hpp"

#include "match.h"

namespace mortar::ort {
namespace {

enum Input : size_t { kX, kCos, kSin, kIds };

struct Settings {
  Pairing pairing;
  int64_t heads;  // 0: as many as the tables' width implies
  int64_t rotary_dim;
  bool takes_offset;
};

[[noreturn]] void refuse(Status status, const std::string& problem) {
  throw Error(status, ("RotaryEmbedding: " + problem).c_str());
}

Tensor split_heads(const Tensor& x, int64_t heads) {
  if (x.rank == 4) return x;
  if (heads <= 0 || x.shape[2] % heads != 0) {
    refuse(Status::invalid_shape, "num_heads must divide the input's width of " +
                                      std::to_string(x.shape[2]) + ", got " +
                                      std::to_string(heads));
  }
  return {x.data, DType{x.dtype}, {x.shape[0], x.shape[1], heads, x.shape[2] / heads}};
}

// Gives a tensor that starts with [batch, tokens] an axis of size 1 for the heads.
Tensor for_all_heads(const char* name, Tensor tensor, int32_t rank, int32_t head_axis) {
  if (tensor.rank != rank) {
    refuse(Status::invalid_shape, std::string(name) + " must have " + std::to_string(rank) +
                                      " axes, got " + std::to_string(tensor.rank));
  }
  std::shift_right(tensor.shape + head_axis, tensor.shape + rank + 1, 1);
  tensor.shape[head_axis] = 1;
  return {tensor.data, DType{tensor.dtype}, {tensor.shape, size_t(rank + 1)}};
}

// The table's rows for consecutive tokens, as those of one sequence.
Tensor rows_from(const Tensor& table, int64_t first, int64_t tokens) {
  if (table.rank != 2 || first < 0 || first > table.shape[0] - tokens) {
    refuse(Status::out_of_range, "the tables must have " + std::to_string(tokens) +
                                     " rows from position " + std::to_string(first) + ", got " +
                                     std::to_string(table.shape[0]) + " in all");
  }
  const int64_t offset = first * table.shape[1] * size_of(DType{table.dtype});
  const auto* data = static_cast<const std::byte*>(table.data) + offset;
  return {data, DType{table.dtype}, {1, tokens, table.shape[1]}};
}

void run_rope(const Settings& settings, const Call& call) {
  const Tensor x = call.input(kX);
  if (x.rank != 3 && x.rank != 4) {
    refuse(Status::invalid_shape, "the input must have 3 or 4 axes, got " + std::to_string(x.rank));
  }
  const Tensor out = call.output(0, shape_of(x));
  if (elements_of(x) == 0) return;

  const int32_t head_axis = x.rank == 4 ? 1 : 2;
  Tensor cos = call.input(kCos);
  Tensor sin = call.input(kSin);
  Tensor ids = call.input(kIds);
  const int64_t pairs = cos.rank > 0 ? std::max<int64_t>(cos.shape[cos.rank - 1], 1) : 1;
  const int64_t heads = settings.heads != 0 ? settings.heads : x.shape[2] / (2 * pairs);
  if (settings.takes_offset && ids.rank < 2 && elements_of(ids) == 1) {
    const int64_t first = *static_cast<const int64_t*>(std::exchange(ids, {}).data);
    for (Tensor* table : {&cos, &sin}) *table = rows_from(*table, first, x.shape[3 - head_axis]);
  }
  const bool gathers = ids.get() != nullptr;
  const ApplyRopeArgs args{
      .x = split_heads(x, heads),
      .cos = gathers ? cos : for_all_heads("cos_cache", cos, 3, head_axis),
      .sin = gathers ? sin : for_all_heads("sin_cache", sin, 3, head_axis),
      .pairing = settings.pairing,
      .table = Table::pair,
      .rotary_dim = settings.rotary_dim,
      .position_ids = gathers ? for_all_heads("position_ids", ids, 2, head_axis) : ids,
      .out = split_heads(out, heads)};
  apply_rope(call.context(), args, call.launch());
}

}  // namespace

std::optional<Match> match_rope(Node node, bool on_gpu) {
  const bool is_contrib = node.is("com.microsoft.RotaryEmbedding");
  if (!is_contrib && !node.is("RotaryEmbedding")) return {};
  require_floats(node.input(0), node.output());
  decline_unless(node.integer("is_packed_batching", 0) == 0, "its batches are packed");
  const Value cos = node.input(is_contrib ? 2 : 1);
  const Value sin = node.input(is_contrib ? 3 : 2);
  const Value ids = node.input(is_contrib ? 1 : 3);
  decline_unless(!is_contrib || !on_gpu || (ids.shape() && ids.shape()->size() == 2),
                 "its position_ids may be one offset, which only the host can apply");

  const Settings settings{node.integer("interleaved", 0) == 1 ? Pairing::interleave : Pairing::half,
                          node.integer("num_heads", 0), node.integer("rotary_embedding_dim", 0),
                          is_contrib && !on_gpu};
  const std::vector<int64_t> table = cos.shape().value_or(std::vector<int64_t>());
  decline_unless(settings.rotary_dim == 0 || table.empty() || table.back() < 0 ||
                     2 * table.back() == settings.rotary_dim,
                 "its tables are not half as wide as rotary_embedding_dim");
  return Match{
      {node}, {node.input(0), cos, sin, ids}, {node.output()}, [settings](const Call& call) {
        run_rope(settings, call);
      }};
}

}  // namespace mortar::ort
