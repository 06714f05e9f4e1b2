// llama.cpp's tokens per second with and without the plug-in, and the share of its time that the
// plug-in's nodes take. `scripts/check-ggml bench` builds and runs it.
#include <array>
#include <cstdio>
#include <numeric>
#include <vector>

#include "../../cli/bench/laps.h"
#include "model.h"

namespace mortar::llama {
namespace {

constexpr int kPrompt = 512;
constexpr int kSteps = 128;
constexpr int kRounds = 5;

using tools::Laps, tools::quantile, tools::Stopwatch;
using Times = std::vector<double>;

double time_to_append(Sequence& sequence, int count) {
  std::vector<llama_token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 100);
  const Stopwatch stopwatch;
  sequence.append(tokens, Sequence::Logits::last);
  return stopwatch.seconds();
}

void print_speeds(const char* name, int tokens, int threads, const Laps& laps) {
  std::printf("%-8s %7d %9.1f %9.1f %7.3f   %.3f to %.3f\n", name, threads,
              tokens / laps.seconds(0), tokens / laps.seconds(1), laps.ratio(0, 1),
              laps.ratio(0, 1, 0.25), laps.ratio(0, 1, 0.75));
}

// The two sequences take turns at every call.
void compare_speeds(Sequence& stock, Sequence& with_mortar, int threads) {
  const auto appending = [&](int tokens) {
    return [&, tokens](size_t i) { return time_to_append(i == 0 ? stock : with_mortar, tokens); };
  };
  Laps prefill(2);
  Laps decode(2);
  for (int round = 0; round < kRounds; ++round) {
    stock.clear();
    with_mortar.clear();
    prefill.run(appending(kPrompt));
    for (int step = 0; step < kSteps; ++step) decode.run(appending(1));
  }
  print_speeds("prefill", kPrompt, threads, prefill);
  print_speeds("decode", 1, threads, decode);
}

// Makes the scheduler run the nodes one by one, and adds up the time of the norms and the RoPE.
struct NodeTimer {
  Stopwatch node;
  double seconds = 0;

  static bool watch(ggml_tensor* node, bool is_before, void* timer) {
    NodeTimer& self = *static_cast<NodeTimer*>(timer);
    if (is_before) {
      self.node = {};
      return node->op != GGML_OP_RMS_NORM;  // it stays with its MUL
    }
    const bool is_norm = node->op == GGML_OP_MUL && node->src[0]->op == GGML_OP_RMS_NORM;
    if (is_norm || node->op == GGML_OP_ROPE) self.seconds += self.node.seconds();
    return true;
  }

  double percent_of(Sequence& sequence, int tokens) {
    seconds = 0;
    const double whole = time_to_append(sequence, tokens);
    return 100 * seconds / whole;
  }
};

void print_shares(const char* name, Sequence& sequence, NodeTimer& timer) {
  Times prefill(3);
  Times decode(kSteps);
  for (double& share : prefill) {
    sequence.clear();
    share = timer.percent_of(sequence, kPrompt);
  }
  for (double& share : decode) share = timer.percent_of(sequence, 1);
  std::printf("%-8s %6.2f%% %6.2f%%\n", name, quantile(prefill), quantile(decode));
}

void run(llama_model& model, const char* plugin) {
  NodeTimer timer;
  llama_context_params plain = llama_context_default_params();
  plain.n_ctx = kPrompt + kSteps;
  llama_context_params watched = plain;
  watched.cb_eval = NodeTimer::watch;
  watched.cb_eval_user_data = &timer;
  const auto make_sequences = [&] {
    return std::array{Sequence(model, 1, plain), Sequence(model, 2, plain),
                      Sequence(model, 1, watched)};
  };
  std::array stock = make_sequences();
  expect(ggml_backend_reg_by_name("Mortar") == nullptr, "GGML_BACKEND_PATH must not be set");
  expect(ggml_backend_load(plugin) != nullptr, std::string("ggml can't load ") + plugin);
  std::array with_mortar = make_sequences();

  std::puts("Share of the time in norms and RoPE, with one thread\n         prefill  decode");
  print_shares("stock", stock[2], timer);
  print_shares("Mortar", with_mortar[2], timer);
  std::puts("\nTokens per second\n         threads     stock    Mortar   ratio   its quartiles");
  compare_speeds(stock[0], with_mortar[0], 1);
  compare_speeds(stock[1], with_mortar[1], 2);
}

void log_errors(ggml_log_level level, const char* text, void*) {
  if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
}

}  // namespace
}  // namespace mortar::llama

int main(int count, char** words) try {
  using namespace mortar::llama;
  expect(count == 3, "usage: bench MODEL.gguf PLUG-IN");
  llama_log_set(log_errors, nullptr);
  run(*load_model(words[1]), words[2]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
