#include "graph.h"

#include <algorithm>

namespace mortar::ort {
namespace {

Value at(const std::vector<Ort::ConstValueInfo>& values, size_t index) {
  return index < values.size() ? Value(values[index]) : Value();
}

// Null where the node has none.
Ort::ConstOpAttr find_attribute(const OrtNode* node, const char* name) {
  Ort::ConstOpAttr found;
  const bool exists = Ort::ConstNode(node).GetAttributeByName(name, found).IsOK();
  return exists ? found : Ort::ConstOpAttr();
}

template <class Number>
Number read_attribute(const OrtNode* node, const char* name, Number value) {
  const Ort::ConstOpAttr attribute = find_attribute(node, name);
  if (attribute != nullptr) Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

bool is_tensor(const OrtValueInfo* info) {
  const OrtTypeInfo* type = nullptr;
  return info != nullptr && Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(info, &type)).IsOK() &&
         type != nullptr && Ort::ConstTypeInfo(type).GetONNXType() == ONNX_TYPE_TENSOR;
}

template <class Element>
std::vector<double> widened(Ort::ConstValue tensor) {
  const std::span elements(tensor.GetTensorData<Element>(),
                           tensor.GetTensorSizeInBytes() / sizeof(Element));
  std::vector<double> numbers;
  for (const Element element : elements) numbers.push_back(static_cast<float>(element));
  return numbers;
}

}  // namespace

std::string Value::name() const { return *this ? Ort::ConstValueInfo(info_).GetName() : ""; }

DType Value::dtype() const {
  if (!is_tensor(info_)) return DType::none;
  return dtype_of(
      Ort::ConstValueInfo(info_).TypeInfo().GetTensorTypeAndShapeInfo().GetElementType());
}

bool Value::is_float() const {
  const DType type = dtype();
  return type == DType::f32 || type == DType::f16 || type == DType::bf16;
}

std::optional<std::vector<int64_t>> Value::shape() const {
  if (!is_tensor(info_)) return {};
  const auto tensor = Ort::ConstValueInfo(info_).TypeInfo().GetTensorTypeAndShapeInfo();
  if (!tensor.HasShape()) return {};
  return tensor.GetShape();
}

std::vector<double> Value::constants() const {
  const auto sizes = shape();
  const auto is_small = [](int64_t size) { return size <= MORTAR_MAX_RANK; };
  Ort::ConstValue tensor;
  const bool readable = sizes && sizes->size() <= 1 && std::ranges::all_of(*sizes, is_small) &&
                        Ort::ConstValueInfo(info_).IsConstantInitializer() &&
                        Ort::ConstValueInfo(info_).GetInitializer(tensor).IsOK();
  switch (readable && tensor != nullptr ? dtype() : DType::none) {
    case DType::f32: return widened<float>(tensor);
    case DType::f16: return widened<Ort::Float16_t>(tensor);
    case DType::bf16: return widened<Ort::BFloat16_t>(tensor);
    case DType::int32: return widened<int32_t>(tensor);
    case DType::int64: return widened<int64_t>(tensor);
    default: return {};
  }
}

std::optional<double> Value::scalar() const {
  const std::vector<double> numbers = constants();
  return numbers.size() == 1 ? std::optional(numbers[0]) : std::nullopt;
}

Node Value::producer() const {
  const OrtNode* node = nullptr;
  if (*this) Ort::ThrowOnError(Ort::GetApi().ValueInfo_GetValueProducer(info_, &node, nullptr));
  return Node(node);
}

std::vector<Node> Value::consumers() const {
  std::vector<Node> nodes;
  if (!*this) return nodes;
  for (const auto& use : Ort::ConstValueInfo(info_).GetConsumers()) {
    if (std::ranges::count(nodes, Node(use.node)) == 0) nodes.emplace_back(use.node);
  }
  return nodes;
}

Node Value::only_consumer() const {
  const std::vector<Node> nodes = consumers();
  return nodes.size() == 1 && !is_used_outside(nodes) ? nodes[0] : Node();
}

bool Value::is_used_outside(const std::vector<Node>& nodes) const {
  const auto is_outside = [&](Node node) { return std::ranges::count(nodes, node) == 0; };
  return *this && (Ort::ConstValueInfo(info_).IsGraphOutput() ||
                   std::ranges::any_of(consumers(), is_outside));
}

bool Value::is_used() const { return is_used_outside({}); }

std::string Node::type() const {
  if (!*this) return "";
  const Ort::ConstNode node(node_);
  const std::string domain = node.GetDomain();
  return domain.empty() || domain == "ai.onnx" ? node.GetOperatorType()
                                               : domain + "." + node.GetOperatorType();
}

std::string Node::name() const { return *this ? Ort::ConstNode(node_).GetName() : ""; }

Value Node::input(size_t index) const {
  return *this ? at(Ort::ConstNode(node_).GetInputs(), index) : Value();
}

Value Node::output(size_t index) const {
  return *this ? at(Ort::ConstNode(node_).GetOutputs(), index) : Value();
}

int64_t Node::integer(const char* attribute, int64_t otherwise) const {
  return read_attribute(node_, attribute, otherwise);
}

float Node::real(const char* attribute, float otherwise) const {
  return read_attribute(node_, attribute, otherwise);
}

std::vector<int64_t> Node::integers(const char* attribute) const {
  std::vector<int64_t> values;
  const Ort::ConstOpAttr found = find_attribute(node_, attribute);
  if (found != nullptr) Ort::ThrowOnError(found.GetValueArray(values));
  return values;
}

}  // namespace mortar::ort
