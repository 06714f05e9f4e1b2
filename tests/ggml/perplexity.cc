// Prints a model's perplexity on the start of a text: first a batch, then single tokens.
// llama-perplexity would triple the build, and never decodes.
#include <cmath>
#include <cstdio>
#include <vector>

#include "model.h"

namespace mortar::llama {
namespace {

std::vector<llama_token> tokenize(const llama_vocab* vocab, const std::string& text, size_t count) {
  std::vector<llama_token> tokens(text.size() + 2);
  const int32_t found =
      llama_tokenize(vocab, text.data(), static_cast<int32_t>(text.size()), tokens.data(),
                     static_cast<int32_t>(tokens.size()), true, false);
  expect(found >= static_cast<int32_t>(count), "the text has too few tokens");
  tokens.resize(count);
  return tokens;
}

double surprise(std::span<const float> logits, llama_token next) {
  double odds = 0;
  for (const double logit : logits) odds += std::exp(logit - logits[next]);
  return std::log(odds);
}

double perplexity(llama_model& model, const std::string& text, size_t batch, size_t steps,
                  int threads) {
  const llama_vocab* vocab = llama_model_get_vocab(&model);
  const size_t words = llama_vocab_n_tokens(vocab);
  const size_t length = batch + steps;
  const std::vector<llama_token> tokens = tokenize(vocab, text, length + 1);
  llama_context_params options = llama_context_default_params();
  options.n_ctx = length;
  Sequence sequence(model, threads, options);

  double total = 0;
  for (size_t first = 0, count = batch; first < length; first += count, count = 1) {
    sequence.append(std::span(tokens).subspan(first, count), Sequence::Logits::all);
    for (size_t i = 0; i < count; ++i) {
      total += surprise({sequence.logits(static_cast<int32_t>(i)), words}, tokens[first + i + 1]);
    }
  }
  return std::exp(total / static_cast<double>(length));
}

}  // namespace
}  // namespace mortar::llama

int main(int count, char** words) try {
  using namespace mortar::llama;
  expect(count == 6, "usage: perplexity MODEL.gguf TEXT BATCH STEPS THREADS");
  ggml_backend_load_all();
  std::printf("%.6f\n", perplexity(*load_model(words[1]), words[2], std::stoul(words[3]),
                                   std::stoul(words[4]), std::stoi(words[5])));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
