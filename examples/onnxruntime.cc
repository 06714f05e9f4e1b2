// Runs a model on ONNX Runtime with Mortar's provider. Its first input is f32, and gets ones.
//
//   onnxruntime_example libmortar_onnxruntime.so model.onnx

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <iostream>

namespace {

constexpr std::string_view kProvider = "MortarExecutionProvider";

Ort::SessionOptions with_mortar(Ort::Env& env, const char* library) {
  env.RegisterExecutionProviderLibrary("mortar", library);  // "mortar.cuda" for a GPU
  std::vector<Ort::ConstEpDevice> devices = env.GetEpDevices();
  std::erase_if(devices, [](const auto& device) { return device.EpName() != kProvider; });

  Ort::SessionOptions options;
  options.AppendExecutionProvider_V2(env, devices, Ort::KeyValuePairs());
  options.AddConfigEntry("session.record_ep_graph_assignment_info", "1");
  return options;
}

void run_on_ones(Ort::Session& session) {
  std::vector<int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  std::ranges::replace(shape, -1, 1);
  const Ort::AllocatorWithDefaultOptions host;
  Ort::Value x = Ort::Value::CreateTensor<float>(host, shape.data(), shape.size());
  std::fill_n(x.GetTensorMutableData<float>(), x.GetTensorSizeInBytes() / sizeof(float), 1);

  const std::string names[] = {session.GetInputNames()[0], session.GetOutputNames()[0]};
  const char* input = names[0].c_str();
  const char* output = names[1].c_str();
  const std::vector<Ort::Value> results = session.Run({}, &input, &x, 1, &output, 1);
  std::cout << output << " starts with " << *results[0].GetTensorData<float>() << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: onnxruntime_example PROVIDER.so MODEL.onnx");
  Ort::Env env;
  Ort::Session session(env, argv[2], with_mortar(env, argv[1]));
  for (const auto& group : session.GetEpGraphAssignmentInfo()) {
    if (group.GetEpName() != kProvider) continue;
    std::cout << "Mortar runs";
    for (const auto& node : group.GetNodes()) std::cout << ' ' << node.GetOperatorType();
    std::cout << '\n';
  }
  run_on_ones(session);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
