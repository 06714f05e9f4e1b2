// A model in llama.cpp, through its public API. The perplexity test and the benchmark share it.
#pragma once

#include <llama-cpp.h>

#include <memory>
#include <span>
#include <stdexcept>
#include <string>

namespace mortar::llama {

inline void expect(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

inline llama_model_ptr load_model(const std::string& file) {
  llama_model_ptr model(llama_model_load_from_file(file.c_str(), llama_model_default_params()));
  expect(model != nullptr, "llama.cpp can't load " + file);
  return model;
}

// One sequence, on the back ends that are loaded when it is made.
class Sequence {
 public:
  enum class Logits { last, all };

  Sequence(llama_model& model, int threads, llama_context_params options) {
    options.n_threads = options.n_threads_batch = threads;
    context_.reset(llama_init_from_model(&model, options));
    expect(context_ != nullptr, "llama.cpp can't make a context");
    // As llama.cpp's own programs do. Otherwise each split would make a pool.
    ggml_threadpool_params pool = ggml_threadpool_params_default(threads);
    pool_.reset(ggml_threadpool_new(&pool));
    llama_attach_threadpool(context_.get(), pool_.get(), nullptr);
    batch_.reset(llama_batch_ext_init(context_.get()));
  }

  void append(std::span<const llama_token> tokens, Logits wanted) {
    llama_batch_ext_clear(batch_.get());
    for (const llama_token& token : tokens) {
      const int32_t index = llama_batch_ext_add_token(batch_.get(), 0, token);
      expect(index >= 0, "the batch has no room for token " + std::to_string(length_));
      llama_batch_ext_set_pos(batch_.get(), index, &length_);
      llama_batch_ext_set_output_logits(batch_.get(), index,
                                        wanted == Logits::all || &token == &tokens.back());
      ++length_;
    }
    expect(llama_process(context_.get(), LLAMA_PROCESS_TYPE_DECODE, batch_.get()) == 0,
           "llama.cpp failed to run the model");
    llama_synchronize(context_.get());
  }

  // After token `index` of the last batch.
  const float* logits(int32_t index) { return llama_get_logits_ith(context_.get(), index); }

  void clear() {
    llama_memory_clear(llama_get_memory(context_.get()), false);
    length_ = 0;
  }

 private:
  std::unique_ptr<ggml_threadpool, void (*)(ggml_threadpool*)> pool_{nullptr, ggml_threadpool_free};
  llama_context_ptr context_;
  std::unique_ptr<llama_batch_ext, void (*)(llama_batch_ext*)> batch_{nullptr,
                                                                      llama_batch_ext_free};
  llama_pos length_ = 0;
};

}  // namespace mortar::llama
