// What the provider takes from a graph: some nodes, and the kernel that stands for them.
#pragma once

#include <functional>
#include <set>

#include "call.h"
#include "graph.h"

namespace mortar::ort {

struct Match {
  std::vector<Node> nodes;
  std::vector<Value> inputs;  // in the order that the kernel numbers them; any may be absent
  std::vector<Value> outputs;
  std::function<void(const Call&)> kernel;
};

using Taken = std::set<const OrtNode*>;  // by earlier matches

// Leaves a node of a known kind to the runtime. The message is the reason.
struct Declined : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void decline_unless(bool served, const char* reason) {
  if (!served) throw Declined(reason);
}

// What every kernel needs of its first input and its first output.
inline void require_floats(Value x, Value y) {
  decline_unless(x.is_float(), "its type is not f32, f16 or bf16");
  decline_unless(!x.shape() || x.shape()->size() <= MORTAR_MAX_RANK, "it has more than 8 axes");
  decline_unless(y.is_used(), "its first output is not used");
}

// Each gives nothing where the node is not of its kind.
std::optional<Match> match_norm(Node node, const Taken& taken);
std::optional<Match> match_lp_norm(Node node);
std::optional<Match> match_rope(Node node, bool on_gpu);
std::optional<Match> match_quantize(Node node);

}  // namespace mortar::ort
