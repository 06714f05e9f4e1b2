// llama.cpp's tokens per second with and without the plug-in, and the share of its time that the
// plug-in's nodes take. `scripts/check-ggml bench` builds and runs it.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <numeric>
#include <vector>

#include "model.h"

namespace mortar::llama {
namespace {

constexpr int kPrompt = 512;
constexpr int kSteps = 128;
constexpr int kRounds = 5;

using Clock = std::chrono::steady_clock;
using Times = std::vector<double>;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double time_to_append(Sequence& sequence, int count) {
  std::vector<llama_token> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 100);
  const Clock::time_point start = Clock::now();
  sequence.append(tokens, Sequence::Logits::last);
  return seconds_since(start);
}

double quantile(Times values, double share) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(share * static_cast<double>(values.size() - 1))];
}

// The stock sequence and Mortar's take turns at every call, so that they meet the same machine.
class Race {
 public:
  Race(const char* name, int tokens) : name_(name), tokens_(tokens) {}

  void lap(Sequence& stock, Sequence& with_mortar) {
    const std::array sequences = {&stock, &with_mortar};
    const size_t first = times_[0].size() % 2;
    for (const size_t who : {first, 1 - first}) {
      times_[who].push_back(time_to_append(*sequences[who], tokens_));
    }
  }

  void print(int threads) const {
    Times ratios(times_[0].size());
    std::ranges::transform(times_[0], times_[1], ratios.begin(), std::divides());
    std::printf("%-8s %7d %9.1f %9.1f %7.3f   %.3f to %.3f\n", name_, threads,
                tokens_ / quantile(times_[0], 0.5), tokens_ / quantile(times_[1], 0.5),
                quantile(ratios, 0.5), quantile(ratios, 0.25), quantile(ratios, 0.75));
  }

 private:
  const char* name_;
  int tokens_;
  std::array<Times, 2> times_;
};

void compare_speeds(Sequence& stock, Sequence& with_mortar, int threads) {
  Race prefill("prefill", kPrompt);
  Race decode("decode", 1);
  for (int round = 0; round < kRounds; ++round) {
    stock.clear();
    with_mortar.clear();
    prefill.lap(stock, with_mortar);
    for (int step = 0; step < kSteps; ++step) decode.lap(stock, with_mortar);
  }
  prefill.print(threads);
  decode.print(threads);
}

// Makes the scheduler run the nodes one by one, and adds up the time of the norms and the RoPE.
struct Stopwatch {
  Clock::time_point start;
  double seconds = 0;

  static bool watch(ggml_tensor* node, bool is_before, void* stopwatch) {
    Stopwatch& self = *static_cast<Stopwatch*>(stopwatch);
    if (is_before) {
      self.start = Clock::now();
      return node->op != GGML_OP_RMS_NORM;  // it stays with its MUL
    }
    const bool is_norm = node->op == GGML_OP_MUL && node->src[0]->op == GGML_OP_RMS_NORM;
    if (is_norm || node->op == GGML_OP_ROPE) self.seconds += seconds_since(self.start);
    return true;
  }

  double percent_of(Sequence& sequence, int tokens) {
    seconds = 0;
    const double whole = time_to_append(sequence, tokens);
    return 100 * seconds / whole;
  }
};

void print_shares(const char* name, Sequence& sequence, Stopwatch& stopwatch) {
  Times prefill(3);
  Times decode(kSteps);
  for (double& share : prefill) {
    sequence.clear();
    share = stopwatch.percent_of(sequence, kPrompt);
  }
  for (double& share : decode) share = stopwatch.percent_of(sequence, 1);
  std::printf("%-8s %6.2f%% %6.2f%%\n", name, quantile(prefill, 0.5), quantile(decode, 0.5));
}

void run(llama_model& model, const char* plugin) {
  Stopwatch stopwatch;
  llama_context_params plain = llama_context_default_params();
  plain.n_ctx = kPrompt + kSteps;
  llama_context_params watched = plain;
  watched.cb_eval = Stopwatch::watch;
  watched.cb_eval_user_data = &stopwatch;
  const auto make_sequences = [&] {
    return std::array{Sequence(model, 1, plain), Sequence(model, 2, plain),
                      Sequence(model, 1, watched)};
  };
  std::array stock = make_sequences();
  expect(ggml_backend_reg_by_name("Mortar") == nullptr, "GGML_BACKEND_PATH must not be set");
  expect(ggml_backend_load(plugin) != nullptr, std::string("ggml can't load ") + plugin);
  std::array with_mortar = make_sequences();

  std::puts("Share of the time in norms and RoPE, with one thread\n         prefill  decode");
  print_shares("stock", stock[2], stopwatch);
  print_shares("Mortar", with_mortar[2], stopwatch);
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
