// Which of a norm's neighbours join it, and which make it better left alone. The runtime fuses only
// nodes of its own, and only after the providers have chosen, so taking a node prevents its
// fusions.

#include <algorithm>

#include "norm.h"

namespace mortar::ort {
namespace {

bool is_sum_of_embeddings(Value value, int depth = 2) {
  const Node sum = value.producer();
  const auto is_embedding = [&](size_t index) {
    const Value term = sum.input(index);
    return term.producer().is("Gather") || (depth > 1 && is_sum_of_embeddings(term, depth - 1));
  };
  return sum.is("Add") && is_embedding(0) && is_embedding(1);
}

// The runtime knows attention only with the bias as the second operand, as older exporters wrote
// it.
bool is_projection_to_heads(Node node) {
  const Node bias = node.output().only_consumer();
  return node.is("MatMul") && bias.is("Add") && bias.input(0) == node.output() &&
         bias.output().only_consumer().is("Reshape");
}

bool feeds_attention(Value value) {
  return std::ranges::count_if(value.consumers(), is_projection_to_heads) == 3;
}

// A convolution and a quantised product each end up adding their bias themselves.
bool takes_its_bias(Node node) {
  return node.is("Conv") || node.is("com.microsoft.MatMulNBits") ||
         (node.is("MatMul") && node.input(1).producer().is("DequantizeLinear")) ||
         (node.is("Mul") && node.input(0).producer().input(0).producer().is("MatMulInteger"));
}

bool adds_stored(Node add, size_t index) { return !add.input(index).producer(); }

bool is_free_addition(Node node, const Taken& taken) {
  const auto is_spoken_for = [&](size_t index) {
    const bool is_bias = adds_stored(node, index);
    return (is_bias && takes_its_bias(node.input(1 - index).producer())) ||
           feeds_attention(node.input(index));
  };
  return node.is("Add") && !taken.contains(node.get()) && !is_spoken_for(0) && !is_spoken_for(1);
}

}  // namespace

void absorb_additions(Norm& norm, const Taken& taken) {
  const Value sum = norm.terms[0];
  const Node add = sum.producer();
  const auto shape = sum.shape();
  const bool on_last_axis = norm.axis == -1 || (shape && norm.axis == std::ssize(*shape) - 1);
  // A computed weight might depend on the sum.
  const bool are_stored = !norm.weight.producer() && !norm.bias.producer();
  const bool has_room = sum.is_used_outside(norm.nodes) || sum.dtype() == norm.y.dtype();
  if (!is_free_addition(add, taken) || !on_last_axis || !are_stored || !has_room) return;

  norm.nodes.push_back(add);
  norm.sum = sum;
  norm.terms = {add.input(0), add.input(1)};
  for (const Value term : {add.input(0), add.input(1)}) {
    const Node bias = term.producer();
    if (is_free_addition(bias, taken) && (adds_stored(bias, 0) || adds_stored(bias, 1)) &&
        term.only_consumer() == add && add.other_input(term) != term) {
      norm.nodes.push_back(bias);
      norm.terms = {bias.input(0), bias.input(1), add.other_input(term)};
      return;
    }
  }
}

void yield_to_fusions(const Norm& norm) {
  if (norm.kind != NormKind::layer || norm.terms.size() > 1) return;
  decline_unless(!is_sum_of_embeddings(norm.terms[0]), "the runtime fuses it with the embeddings");
  decline_unless(!feeds_attention(norm.y), "the runtime's attention fusion starts from it");
}

}  // namespace mortar::ort
