// Rows are independent, so a rank can work alone wherever its shards of the operands line up with
// x's.
#include <span>

#include "ops/ops.h"

namespace mortar::ops {
namespace {

constexpr int kMaxMeshRank = 8;

class Operand {
 public:
  Operand(Checker& check, int mesh_rank) : check_(check), mesh_rank_(mesh_rank) {}

  bool read(const mortar_sharded* given) {
    if (!check_.read("each operand", given, tensor_) || !check_.given("each name", tensor_.name) ||
        !check_.option("each rank", tensor_.rank, MORTAR_MAX_RANK) ||
        (tensor_.rank > 0 && !check_.given("each shape", tensor_.shape)) ||
        !check_.given("placements", tensor_.placements) || !check_.given("cuts", tensor_.cuts) ||
        !check_.given("gradient", tensor_.gradient)) {
      return false;
    }
    return std::ranges::all_of(placements(), [&](int32_t placement) {
      if (placement == MORTAR_PARTIAL) return refuse("not be Partial");
      return (placement >= MORTAR_REPLICATE && placement < tensor_.rank) ||
             refuse("be replicated, or sharded on an axis that it has");
    });
  }

  bool keeps_whole(int whole_axes) {
    const auto whole = [&](int32_t placement) {
      return placement < 0 || placement < tensor_.rank - whole_axes;
    };
    return std::ranges::all_of(placements(), whole) ||
           refuse(whole_axes == 1 ? "have its last axis replicated"
                                  : "have its rows' axes replicated");
  }

  // Works out its use beside x, and writes that down if `keep`.
  bool follow(const Operand& x, bool keep) {
    uint32_t cut_axes = 0;
    for (int mesh_axis = 0; mesh_axis < mesh_rank_; ++mesh_axis) {
      const int32_t placement = placements()[mesh_axis];
      const int32_t of_x = x.placements()[mesh_axis];
      const int32_t axis = own_axis(x, of_x);
      if (placement >= 0 && placement != axis) {
        return refuse("be replicated, or sharded on the same axis and mesh axis as", &x, placement);
      }
      // Mesh axes cut in their order, so its shard would not hold the piece that x's needs.
      if (placement >= 0 && ((cut_axes >> axis) & 1) != 0) {
        return refuse("be sharded on the earlier mesh axes too, where one axis is cut twice in",
                      &x);
      }
      const bool cuts = placement < 0 && axis >= 0;
      if (cuts) cut_axes |= 1U << axis;
      if (!keep) continue;
      tensor_.cuts[mesh_axis] = cuts ? axis : -1;
      tensor_.gradient[mesh_axis] = placement < 0 && of_x >= 0 ? MORTAR_PARTIAL : placement;
    }
    return true;
  }

 private:
  std::span<const int32_t> placements() const {
    return {tensor_.placements, static_cast<size_t>(mesh_rank_)};
  }

  // The axis of x that one of its own lines up with.
  int32_t aligned(const Operand& x, int32_t axis) const {
    return tensor_.axes != nullptr ? tensor_.axes[axis] : axis + x.tensor_.rank - tensor_.rank;
  }

  // The axis that has one of x's in full, or -1.
  int32_t own_axis(const Operand& x, int32_t x_axis) const {
    for (int32_t axis = 0; x_axis >= 0 && axis < tensor_.rank; ++axis) {
      if (aligned(x, axis) == x_axis && tensor_.shape[axis] == x.tensor_.shape[x_axis]) return axis;
    }
    return -1;
  }

  // As PyTorch prints them.
  std::array<char, 24 * kMaxMeshRank> text() const {
    std::array<char, 24 * kMaxMeshRank> text{};
    char* end = text.data();
    for (const int32_t placement : placements()) {
      const char* comma = end == text.data() ? "" : ", ";
      end += placement == MORTAR_REPLICATE || placement == MORTAR_PARTIAL
                 ? std::snprintf(end, 24, "%s%s()", comma,
                                 placement == MORTAR_PARTIAL ? "Partial" : "Replicate")
                 : std::snprintf(end, 24, "%sShard(%d)", comma, placement);
    }
    return text;
  }

  bool refuse(const char* expected, const Operand* x = nullptr, int32_t axis = -1) const {
    if (x == nullptr) {
      return check_.fail(Status::invalid_argument, "%.40s must %s, got placements (%s)",
                         tensor_.name, expected, text().data());
    }
    char hint[128] = "";
    if (axis >= 0 && aligned(*x, axis) >= 0) {
      const bool is_whole = own_axis(*x, std::min(aligned(*x, axis), x->tensor_.rank - 1)) == axis;
      std::snprintf(hint, sizeof(hint), "; its axis %d %s axis %d of %.40s", axis,
                    is_whole ? "is" : "has another size than", aligned(*x, axis), x->tensor_.name);
    }
    return check_.fail(Status::invalid_argument,
                       "%.40s must %s %.40s, got placements (%s) beside (%s)%s", tensor_.name,
                       expected, x->tensor_.name, text().data(), x->text().data(), hint);
  }

  Checker& check_;
  int mesh_rank_;
  mortar_sharded tensor_{};
};

}  // namespace

bool infer_sharding(Checker& check, const mortar_sharding_args& args) {
  if (!check.given("operation", args.operation)) return false;
  check.rename(args.operation);
  Operand x(check, args.mesh_rank);
  const bool valid = check.option("mesh_rank", args.mesh_rank, kMaxMeshRank) &&
                     check.option("whole_axes", args.whole_axes, MORTAR_MAX_RANK) &&
                     check.positive("count", args.count) &&
                     check.given("operands", static_cast<const void*>(args.operands)) &&
                     x.read(args.operands[0]) && x.keeps_whole(args.whole_axes);
  if (!valid) return false;
  // The first round writes nothing, in case a later operand is refused.
  for (const bool keep : {false, true}) {
    for (const mortar_sharded* given : std::span(args.operands, args.count)) {
      Operand operand(check, args.mesh_rank);
      if (!operand.read(given) || !operand.follow(x, keep)) return false;
    }
  }
  return true;
}

}  // namespace mortar::ops
