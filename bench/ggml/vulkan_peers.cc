// Times RMSNorm and RoPE beside ggml's Vulkan back end, on the same device.
//
//   cmake --build build/dev --target mortar_vulkan_peers
//   GGML_VK_VISIBLE_DEVICES=0 build/dev/bench/mortar_vulkan_peers path/to/libggml-vulkan.so
//
// They take turns. In a turn, each records some calls on device memory, submits them and waits,
// against the wall clock. Pipelines and ggml's graph are made beforehand. A ratio is the median of
// ggml's time over Mortar's. ggml spins while it waits, so on a software driver leave it a core:
// for lavapipe, set LP_NUM_THREADS to one less than there are.
#include <cstdio>

#include "bench/race.h"
#include "ggml.h"
#include "problems/mirror.h"
#include "problems/rope.h"

namespace mortar::tools {
namespace {

constexpr int64_t kHeads = 32;
constexpr int64_t kHeadDim = 128;

struct Size {
  int64_t tokens;
  int64_t calls;  // in a turn
};
// A decode step as a model has it, then with a wait after each call, and a prefill.
constexpr Size kSizes[] = {{1, 32}, {1, 1}, {512, 1}};

std::vector<Problem> problems(int64_t tokens) {
  Random random(1);
  std::vector<Problem> all;
  const auto add = [&](const char* name, const Problem& problem) {
    all.emplace_back(problem).name = name;
  };
  // ggml's RMSNorm takes f32 only.
  const Array rows = bell_array(random, DType::f32, {1, tokens, 1, kHeads * kHeadDim});
  add("rms_norm", norm_problem(random, rows, {}));
  add("rms_norm, weight", norm_problem(random, rows, {.weight = DType::f32}));
  for (const DType dtype : {DType::f32, DType::f16}) {
    const Array heads = bell_array(random, dtype, {1, tokens, kHeads, kHeadDim});
    for (const Pairing pairing : {Pairing::interleave, Pairing::half}) {
      const PositionSpec spec{Rope({.head_dim = kHeadDim, .pairing = pairing}), DType::int32, 512};
      add(pairing == Pairing::half ? "rope, neox" : "rope, normal",
          position_problem(random, heads, spec));
    }
  }
  return all;
}

void expect_agreement(const Problem& problem, const GgmlGraph& graph) {
  const Array& own = problem.outputs[0];
  const Array peer(own.type(), own.sizes());
  graph.download(peer);
  const double angles = problem.rope ? 1e-3 : 0;  // ggml forms them in f32
  expect_near(peer, own.values(), angles + 4 * ulp(own.type(), 4), "ggml's " + problem.name);
}

std::vector<Timing> measure(const Context& gpu, const Ggml& ggml, const Problem& problem,
                            int64_t calls) {
  Mirror mirror(gpu);
  std::vector<Problem> own = {mirror.of(problem)};
  while (std::ssize(own) < calls) own.push_back(mirror.of(problem.with_fresh_outputs()));
  own[0].run(gpu, {.prepare = true});
  const GgmlGraph graph(ggml, problem, calls);
  const auto run_own = [&] {
    for (const Problem& call : own) call.run(gpu);
    synchronize(gpu);
  };
  const Context host({.threads = 1});  // for its wall clock: the timestamps see only Mortar's work
  std::vector<Timing> timings = race(host, {run_own, [&] { graph.run(); }});
  mirror.download(problem.outputs);
  expect_agreement(problem, graph);
  return timings;
}

void compare_with(const Ggml& ggml) {
  const Context gpu({.device = "vulkan"});
  std::printf("Mortar %s on %s\nggml %s on %s\n", MORTAR_VERSION, gpu.isa(),
              ggml.call<const char*>("ggml_version"), ggml.device().c_str());
  std::printf("%-17s %5s %6s %5s %12s %12s %7s\n", "operation", "dtype", "tokens", "calls",
              "Mortar (us)", "ggml (us)", "x ggml");
  int cases = 0;
  int level = 0;
  for (const auto [tokens, calls] : kSizes) {
    for (const Problem& problem : problems(tokens)) {
      const std::vector<Timing> timings = measure(gpu, ggml, problem, calls);
      const double each = 1e6 / static_cast<double>(calls);
      std::printf("%-17s %5s %6d %5d %12.1f %12.1f %7.2f\n", problem.name.c_str(),
                  name_of(problem.inputs[0].type()), static_cast<int>(tokens),
                  static_cast<int>(calls), timings[0].seconds * each, timings[1].seconds * each,
                  timings[1].ratio);
      ++cases;
      level += timings[1].ratio >= 1 ? 1 : 0;
    }
  }
  std::printf("%d of %d are no slower than ggml\n", level, cases);
}

}  // namespace
}  // namespace mortar::tools

int main(int argc, char** argv) try {
  mortar::tools::expect(argc == 2, "usage: mortar_vulkan_peers path/to/libggml-vulkan.so");
  mortar::tools::compare_with(mortar::tools::Ggml(argv[1]));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
