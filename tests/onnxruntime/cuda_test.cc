// The half-precision norms as ONNX nodes on the provider's CUDA device.
//
//   mortar_onnxruntime_tests libonnxruntime.so libmortar_onnxruntime.so

#include <cmath>
#include <ranges>

#include "onnxruntime/sessions.h"

namespace mortar::tools {
namespace {

Ort::Env* env = nullptr;

struct Rows {
  int64_t count;
  int64_t width;
  float eps;
};

Array formula(DType dtype, const Shape& shape, int64_t step, int64_t start, int64_t modulus,
              double divisor, double shift) {
  return Array::generate(dtype, shape, [=](int64_t i) {
    return static_cast<double>((step * i + start) % modulus) / divisor + shift;
  });
}

Arrays arrays_of(const Named& named) {
  const auto values = named | std::views::values;
  return {values.begin(), values.end()};
}

// The operator, the weights' dtype and the rows.
class Norms : public OnGpu,
              public testing::WithParamInterface<std::tuple<std::string, DType, Rows>> {
 protected:
  Norms() {
    const Shape shape{1, rows.count, rows.width};
    inputs = {{"x", formula(DType::f16, shape, 37, 11, 257, 64, -2)},
              {"w", formula(weights, {rows.width}, 1, 0, 29, 64, 0.75)}};
    outputs = {{"y", Array(weights, shape)}};
    if (type != "RMSNormalization") {
      outputs["inverse"] = Array(DType::f32, {1, rows.count, 1});
      node.outputs = {"y", "inverse"};
    }
    if (type == "LayerNormalization") {
      inputs["b"] = formula(weights, {rows.width}, 1, 0, 17, 128, -0.0625);
      outputs["mean"] = Array(DType::f32, {1, rows.count, 1});
      node.inputs = {"x", "w", "b"};
      node.outputs = {"y", "mean", "inverse"};
    }
  }

  // From opset 17 on, LayerNormalization's weights must have x's type.
  Ort::Model model() const {
    const int opset = type == "LayerNormalization" && weights == DType::f32 ? 16 : 23;
    return build_model({node}, opset, inputs, outputs);
  }

  void expect_serial_results() {
    const auto width = static_cast<float>(rows.width);
    for (int64_t row = 0, first = 0; row < rows.count; ++row, first += rows.width) {
      const auto x = [&](int64_t j) { return static_cast<float>(inputs["x"][first + j]); };
      float sum = 0;
      float squares = 0;
      for (int64_t j = 0; inputs.contains("b") && j < rows.width; ++j) sum += x(j);
      const float mean = sum / width;
      for (int64_t j = 0; j < rows.width; ++j) squares += (x(j) - mean) * (x(j) - mean);
      const float inverse = 1 / std::sqrt(squares / width + rows.eps);
      for (const auto& [name, want] : {std::pair("mean", mean), std::pair("inverse", inverse)}) {
        ASSERT_NEAR(outputs.contains(name) ? outputs[name][row] : want, want, 2e-3) << name;
      }
      for (int64_t j = 0; j < rows.width; ++j) {
        const double bias = inputs.contains("b") ? inputs["b"][j] : 0;
        ASSERT_NEAR(outputs["y"][first + j], (x(j) - mean) * inverse * inputs["w"][j] + bias, 2e-3);
      }
    }
  }

  const std::string type = std::get<0>(GetParam());
  const DType weights = std::get<1>(GetParam());
  const Rows rows = std::get<2>(GetParam());
  OnnxNode node{type.c_str(), {"x", "w"}, {"y"}, rows.eps};
  Named inputs;
  Named outputs;
};

TEST_P(Norms, AreCloseToASerialReference) {
  Mirror mirror(gpu);
  GpuSession(*env, model(), mirror, inputs, outputs, nullptr).run();
  mirror.download(arrays_of(outputs));
  expect_serial_results();
}

TEST_P(Norms, AreCapturedInTheirFirstRunAndReplayedOnNewInput) {
  Mirror mirror(gpu);
  const Stream stream;
  GpuSession session(*env, model(), mirror, inputs, outputs, stream.get());
  const Graph graph(stream, [&](const Launch&) { session.run(false); });
  EXPECT_EQ(graph.kernels().size(), 1);

  inputs["x"].assign(formula(DType::f16, inputs["x"].sizes(), 41, 3, 251, 64, -1.5));
  mirror.upload({inputs["x"]});
  graph.replay();
  mirror.download(arrays_of(outputs));
  expect_serial_results();
}

INSTANTIATE_TEST_SUITE_P(
    HalfPrecision, Norms,
    testing::Combine(testing::Values("RMSNormalization", "SimplifiedLayerNormalization",
                                     "LayerNormalization"),
                     testing::Values(DType::f16, DType::f32),
                     testing::Values(Rows{3, 896, 1e-5F}, Rows{3, 1024, 1e-5F},
                                     Rows{16, 128, 1e-6F}, Rows{8, 128, 1e-6F})));

// A capture would end at any allocation. The runtime plans its memory in the second run.
TEST_F(OnGpu, ValuesBetweenNodesAreAllocatedInTheFirstTwoRunsAlone) {
  const Named inputs{{"x", Array::of(DType::f16, {4, 64}, {3, -3})},
                     {"w", Array::of(DType::f16, {64}, {2})}};
  const Named outputs{{"y", Array(DType::f16, {4, 64})}};
  const std::vector<OnnxNode> nodes{{"RMSNormalization", {"x", "w"}, {"a"}, 0},
                                    {"LayerNormalization", {"a", "w"}, {"b"}, 0},
                                    {"RMSNormalization", {"b", "w"}, {"y"}, 0}};
  Mirror mirror(gpu);
  const Stream stream;
  GpuSession session(*env, build_model(nodes, 23, inputs, outputs), mirror, inputs, outputs,
                     stream.get());
  session.run();
  session.run();
  const Graph graph(stream, [&](const Launch&) { session.run(false); });
  EXPECT_EQ(graph.kernels().size(), 3);

  inputs.at("x").assign(Array::of(DType::f16, {4, 64}, {-5, 5}));
  mirror.upload({inputs.at("x")});
  graph.replay();
  mirror.download(arrays_of(outputs));
  for (int64_t i = 0; i < 256; ++i) ASSERT_EQ(outputs.at("y")[i], i % 2 == 0 ? -2 : 2);
}

TEST_F(OnGpu, TheAllocatorTheTransfersAndAStreamServeOutsideASession) {
  const Ort::ConstEpDevice device = mortar_device(*env);
  OrtAllocator* on_gpu = env->GetSharedAllocator(device.GetMemoryInfo(OrtDeviceMemoryType_DEFAULT));
  const Ort::AllocatorWithDefaultOptions on_host;
  const int64_t size = 1;
  std::vector<Ort::Value> stops[4];
  for (int i = 0; i < 4; ++i) {
    stops[i].push_back(Ort::Value::CreateTensor<float>(i % 3 == 0 ? on_host : on_gpu, &size, 1));
  }
  *stops[0][0].GetTensorMutableData<float>() = 7;
  Ort::SyncStream stream = device.CreateSyncStream();
  EXPECT_NE(stream.GetHandle(), nullptr);
  for (int i = 0; i < 3; ++i) Ort::ThrowOnError(env->CopyTensors(stops[i], stops[i + 1], stream));
  EXPECT_EQ(*stops[3][0].GetTensorData<float>(), 7);
}

}  // namespace
}  // namespace mortar::tools

int main(int argc, char** argv) try {
  testing::InitGoogleTest(&argc, argv);
  void* runtime = argc == 3 ? dlopen(argv[1], RTLD_NOW) : nullptr;
  if (runtime == nullptr) throw std::runtime_error("give the runtime's library and the provider's");
  const auto api_base = reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(runtime, "OrtGetApiBase"));
  Ort::InitApi(api_base()->GetApi(ORT_API_VERSION));
  Ort::Env env;
  env.RegisterExecutionProviderLibrary("mortar.cuda", argv[2]);
  mortar::tools::env = &env;
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
