// Sessions on Mortar's CUDA device, for graphs that are built in memory.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <map>

#include "cuda/gpu.h"

namespace mortar::tools {

using Named = std::map<std::string, Array>;

struct OnnxNode {
  const char* type;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  float epsilon;
};

inline ONNXTensorElementDataType onnx_type(const Array& array) {
  return array.type() == DType::f16 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16
                                    : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
}

inline std::vector<Ort::ValueInfo> declare(const Named& arrays) {
  std::vector<Ort::ValueInfo> values;
  for (const auto& [name, array] : arrays) {
    const Ort::TensorTypeAndShapeInfo tensor(onnx_type(array), array.sizes());
    values.emplace_back(name, Ort::TypeInfo::CreateTensorInfo(tensor.GetConst()).GetConst());
  }
  return values;
}

inline Ort::Model build_model(const std::vector<OnnxNode>& nodes, int opset, const Named& inputs,
                              const Named& outputs) {
  Ort::Graph graph;
  auto declared = std::pair(declare(inputs), declare(outputs));
  graph.SetInputs(declared.first);
  graph.SetOutputs(declared.second);
  for (const OnnxNode& given : nodes) {
    std::vector<Ort::OpAttr> attributes;
    attributes.emplace_back("epsilon", &given.epsilon, 1, ORT_OP_ATTR_FLOAT);
    Ort::Node node(given.type, "", given.outputs[0], given.inputs, given.outputs, attributes);
    graph.AddNode(node);
  }
  Ort::Model model({{"", opset}});
  model.AddGraph(graph);
  return model;
}

inline Ort::ConstEpDevice mortar_device(const Ort::Env& env) {
  const auto all = env.GetEpDevices();
  return *std::ranges::find(all, std::string_view("MortarExecutionProvider"),
                            [](const auto& device) { return device.EpName(); });
}

// With no fallback to the CPU. Its inputs and outputs are bound to copies in the GPU's memory.
class GpuSession {
 public:
  GpuSession(Ort::Env& env, const Ort::Model& model, Mirror& mirror, const Named& inputs,
             const Named& outputs, void* stream) {
    const Ort::ConstEpDevice device = mortar_device(env);
    Ort::KeyValuePairs settings;
    const std::string address = std::to_string(reinterpret_cast<uintptr_t>(stream));
    if (stream != nullptr) settings.Add("user_compute_stream", address.c_str());
    Ort::SessionOptions options;
    options.AppendExecutionProvider_V2(env, {device}, settings);
    options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
    session_ = Ort::Session(env, model, options);
    binding_ = Ort::IoBinding(session_);

    const auto on_gpu = [&](const Array& array) {
      return Ort::Value::CreateTensor(device.GetMemoryInfo(OrtDeviceMemoryType_DEFAULT),
                                      mirror.of(array).data, array.bytes(), array.shape, array.rank,
                                      onnx_type(array));
    };
    for (const auto& [name, array] : inputs) binding_.BindInput(name.c_str(), on_gpu(array));
    for (const auto& [name, array] : outputs) binding_.BindOutput(name.c_str(), on_gpu(array));
  }

  void run(bool waits = true) {
    Ort::RunOptions options;
    options.AddConfigEntry("disable_synchronize_execution_providers", waits ? "0" : "1");
    session_.Run(options, binding_);
  }

 private:
  Ort::Session session_{nullptr};
  Ort::IoBinding binding_{nullptr};
};

}  // namespace mortar::tools
