// A model's nodes and values, for matching. Either may be absent, and then every question about it
// has an empty answer, so a pattern can be followed to its end before it is tested.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime.h"

namespace mortar::ort {

class Node;

class Value {
 public:
  Value() = default;
  explicit Value(const OrtValueInfo* info) : info_(info) {}

  explicit operator bool() const { return info_ != nullptr; }
  bool operator==(const Value&) const = default;

  std::string name() const;
  DType dtype() const;
  bool is_float() const;
  std::optional<std::vector<int64_t>> shape() const;  // with -1 for a size that is not known
  std::vector<double> constants() const;              // of a small, constant tensor
  std::optional<double> scalar() const;

  Node producer() const;
  std::vector<Node> consumers() const;
  Node only_consumer() const;  // absent for an output of the graph
  bool is_used_outside(const std::vector<Node>& nodes) const;
  bool is_used() const;

 private:
  const OrtValueInfo* info_ = nullptr;
};

class Node {
 public:
  Node() = default;
  explicit Node(const OrtNode* node) : node_(node) {}

  explicit operator bool() const { return node_ != nullptr; }
  bool operator==(const Node&) const = default;
  const OrtNode* get() const { return node_; }

  // Outside the standard domain, a type is like "com.microsoft.RotaryEmbedding".
  std::string type() const;
  bool is(std::string_view wanted) const { return type() == wanted; }
  std::string name() const;

  Value input(size_t index) const;
  Value output(size_t index = 0) const;
  Value other_input(Value one) const { return input(input(0) == one ? 1 : 0); }

  int64_t integer(const char* attribute, int64_t otherwise) const;
  float real(const char* attribute, float otherwise) const;
  std::vector<int64_t> integers(const char* attribute) const;

 private:
  const OrtNode* node_ = nullptr;
};

}  // namespace mortar::ort
