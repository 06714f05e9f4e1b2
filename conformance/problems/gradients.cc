#include "problems/gradients.h"

#include "problems/mirror.h"

namespace mortar::tools {
namespace {

Array unaligned_bytes(size_t count) { return {DType::uint8, {static_cast<int64_t>(count)}, 1}; }

}  // namespace

GradientSpec draw_wanted(Random& random, const Array& x, bool sums) {
  const auto seldom = [&] {
    return random.integer(0, 3) == 0 ? draw_float(random, x.type()) : DType::none;
  };
  GradientSpec wanted{draw_float(random, x.type()), seldom(), seldom()};
  if (!sums) return wanted;
  if (random.integer(0, 3) == 0) wanted.dx = DType::none;
  wanted.first = draw_optional(random, x.type());
  if (wanted.first == DType::none || random.coin()) wanted.second = draw_float(random, x.type());
  for (const int axis : {kBatchAxis, kTokenAxis, kHeadAxis}) {
    if (random.integer(0, 3) == 0) wanted.summed[axis] = x.shape[axis];
  }
  return wanted;
}

Array draw_dy(Random& random, const Array& y) { return drawn_like(random, y, y.type()); }

Array wanted_output(DType dtype, const Shape& shape) {
  return dtype != DType::none ? Array(dtype, shape) : Array();
}

Array summed_output(DType dtype, Shape shape, int64_t width) {
  shape.push_back(width);
  return wanted_output(dtype, shape);
}

// A CPU's is made beforehand, so that a call allocates nothing. A GPU's is made when it is needed,
// so that no GPU is opened in vain.
Problem with_workspace(Problem problem) {
  problem.whole_outputs = 2;
  size_t most = 0;
  for (const char* device : {"cpu", "reference"}) {
    const Context context({.device = device, .threads = 1});
    most =
        std::max(most, workspace_bytes([&](const Launch& query) { problem.run(context, query); }));
  }
  problem.runs_in_parts = most == 0;
  problem.operation = [operation = problem.operation, kept = unaligned_bytes(most)](
                          const Context& context, const Arrays& in, const Arrays& out,
                          Launch launch) {
    Array workspace = kept;
    if (launch.workspace.empty() && launch.plan == nullptr && is_gpu(context)) {
      workspace = unaligned_bytes(
          workspace_bytes([&](const Launch& query) { operation(context, in, out, query); }));
    }
    if (launch.workspace.empty()) {
      launch.workspace = {static_cast<std::byte*>(workspace.data),
                          static_cast<size_t>(workspace.bytes())};
    }
    operation(context, in, out, launch);
  };
  return problem;
}

}  // namespace mortar::tools
