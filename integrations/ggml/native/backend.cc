#include "backend.h"

#include <ggml-impl.h>

#include <string>

#include "operators.h"

namespace mortar::ggml {
namespace {

using Operator = void (*)(const Context&, const ggml_tensor&, const Launch&);

Operator operator_of(const ggml_tensor& node) {
  switch (node.op) {
    case GGML_OP_NORM:
    case GGML_OP_RMS_NORM:
    case GGML_OP_L2_NORM: return norm;
    case GGML_OP_MUL: return weigh;
    case GGML_OP_ROPE:
    case GGML_OP_ROPE_BACK: return rope;
    default: return nullptr;
  }
}

bool has_work(const ggml_tensor& node) {
  return !ggml_op_is_empty(node.op) && !ggml_is_empty(&node) &&
         (node.flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
}

}  // namespace

const Context& cpu() {
  static const Context context({.threads = 1});
  return context;
}

bool supports(const ggml_tensor& node) {
  if (ggml_op_is_empty(node.op)) return true;
  const Operator run = operator_of(node);
  // Most MULs follow no norm, and the scheduler asks too often for each to cost an exception.
  if (run == nullptr || (run == weigh && !is_mul_of_norm(node))) return false;
  if (ggml_is_empty(&node)) return true;
  try {
    mortar_plan plan{.size = sizeof(plan)};
    run(cpu(), node, {.plan = &plan});
    return true;
  } catch (const std::exception& error) {
    GGML_LOG_DEBUG("Mortar: declines %s '%s': %s\n", ggml_op_name(node.op), node.name,
                   error.what());
    return false;
  }
}

ggml_status Backend::compute(const ggml_cgraph& graph) {
  const Launch launch = threads_.launch();
  for (int index = 0; index < graph.n_nodes; ++index) {
    const ggml_tensor& node = *graph.nodes[index];
    if (!has_work(node)) continue;
    try {
      const Operator run = operator_of(node);
      if (run == nullptr) throw Error(Status::unsupported, "Mortar has no such operator");
      if (run_fused(graph, index, launch)) {
        ++ran_fused_;
        ++index;
      } else {
        run(cpu(), node, launch);
        ++ran_alone_[node.op];
      }
    } catch (const std::exception& error) {
      GGML_LOG_ERROR("Mortar: %s '%s' failed: %s\n", ggml_op_name(node.op), node.name,
                     error.what());
      return GGML_STATUS_FAILED;
    }
  }
  return GGML_STATUS_SUCCESS;
}

bool Backend::run_fused(const ggml_cgraph& graph, int index, const Launch& launch) {
  if (!ggml_can_fuse(&graph, index, {GGML_OP_RMS_NORM, GGML_OP_MUL})) return false;
  try {
    weighted_norm(cpu(), *graph.nodes[index], *graph.nodes[index + 1], launch);
    return true;
  } catch (const Error& error) {
    // ggml allocates as if for two passes, so the product may lie on its weight, or across x.
    if (error.status() == Status::overlap) return false;
    throw;
  }
}

void Backend::log_tally() const {
  std::string tally;
  const auto list = [&](int64_t count, const char* name) {
    if (count > 0) tally += (tally.empty() ? "" : ", ") + std::to_string(count) + " " + name;
  };
  list(ran_fused_, "RMS_NORM+MUL");
  for (int op = 0; op < GGML_OP_COUNT; ++op) {
    list(ran_alone_[op], ggml_op_name(static_cast<ggml_op>(op)));
  }
  GGML_LOG_INFO("Mortar: ran %s\n", tally.empty() ? "0 nodes" : tally.c_str());
}

}  // namespace mortar::ggml
