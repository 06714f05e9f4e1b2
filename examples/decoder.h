// The row work of a decode loop: three calls per layer, a paged KV cache, and the program's own
// threads. Nothing is allocated once the loop has started.
//
// The matrix products and the attention between the calls are a runtime's own business. Here the
// buffers that they would write are filled with made-up numbers.
#pragma once

#include <array>
#include <barrier>
#include <cmath>
#include <cstdio>
#include <mortar/mortar.hpp>
#include <vector>

namespace decode {

using mortar::DType;
using mortar::Tensor;

constexpr int64_t kThreads = 2;
constexpr int64_t kSteps = 40;
constexpr int64_t kLayers = 4;
constexpr int64_t kSequences = 4;  // each step decodes one token of each
constexpr int64_t kHidden = 1024;
constexpr int64_t kHeadDim = 128;
constexpr int64_t kHeads = 8;
constexpr int64_t kKvHeads = 2;
constexpr int64_t kProjected = (kHeads + 2 * kKvHeads) * kHeadDim;
constexpr int64_t kBlockSize = 16;
constexpr int64_t kBlocks = 16;
constexpr int64_t kSlotSize = kKvHeads * kHeadDim;

struct Layer {
  std::vector<float> attention_weight = std::vector<float>(kHidden, 1);
  std::vector<float> mlp_weight = std::vector<float>(kHidden, 1);
  std::vector<float> qk_weight = std::vector<float>(kHeadDim, 1);
  std::vector<float> k_cache = std::vector<float>(kBlocks * kBlockSize * kSlotSize);
  std::vector<uint8_t> v_cache = std::vector<uint8_t>(kBlocks * kBlockSize * kSlotSize);  // fp8
};

class Decoder {
 public:
  // Every thread runs this, and Mortar gives each its share of the tokens.
  void work(int64_t thread) {
    const mortar::Launch share{.part = thread, .parts = kThreads};
    for (int64_t step = 0; step < kSteps; ++step) {
      alone(thread, [&] { schedule(step); });
      for (Layer& layer : layers_) {
        alone(thread, [&] { make_up(hidden_); });
        add_norm_quantize(layer.attention_weight, share);
        alone(thread, [&] { make_up(projection_); });
        prepare_attention(layer, share);
        alone(thread, [&] { make_up(hidden_); });
        add_norm_quantize(layer.mlp_weight, share);
      }
    }
  }

  // A key that has been normalised and turned has a mean square of 1, and an empty slot has 0.
  void report() const {
    double squares = 0;
    for (const float value : layers_.back().k_cache) squares += value * value;
    std::printf("%.0f tokens are cached, in %d blocks\n", squares / kSlotSize, blocks_used_);
  }

 private:
  template <class Work>
  void alone(int64_t thread, const Work& work) {
    barrier_.arrive_and_wait();
    if (thread == 0) work();
    barrier_.arrive_and_wait();
  }

  void make_up(std::vector<float>& values) {
    for (float& value : values) value = std::sin(phase_ += 0.37F);
  }

  // Sequence i stops after 10 (i + 1) tokens, and is padding from then on.
  void schedule(int64_t step) {
    for (int64_t i = 0; i < kSequences; ++i) {
      const bool running = step < 10 * (i + 1);
      if (running && step % kBlockSize == 0) open_block_[i] = blocks_used_++;
      positions_[i] = step;
      slots_[i] = running ? open_block_[i] * kBlockSize + step % kBlockSize : -1;
    }
    make_up(residual_);  // the embeddings
  }

  void add_norm_quantize(const std::vector<float>& weight, const mortar::Launch& share) {
    const Tensor residual(residual_.data(), DType::f32, {kSequences, kHidden});
    mortar::add_rms_norm(
        context_,
        {.x = {hidden_.data(), DType::f32, {kSequences, kHidden}},
         .weight = {weight.data(), DType::f32, {kHidden}},
         .quant = mortar::Quant{.dtype = DType::int8},
         .quantized = {.values = {codes_.data(), DType::int8, {kSequences, kHidden}},
                       .scale = {scales_.data(), DType::f32, {kSequences, 1}}},
         .residual = residual,
         .residual_out = residual},
        share);
  }

  void prepare_attention(Layer& layer, const mortar::Launch& share) {
    const auto heads = [&](int64_t first, int64_t count) {
      return Tensor(&projection_[first * kHeadDim], DType::f32, {kSequences, count, kHeadDim},
                    {kProjected, kHeadDim, 1});
    };
    const Tensor q = heads(0, kHeads);
    const Tensor k = heads(kHeads, kKvHeads);
    const Tensor weight(layer.qk_weight.data(), DType::f32, {kHeadDim});
    const std::array paged{kBlocks, kBlockSize, kKvHeads, kHeadDim};
    mortar::qk_norm_rope(context_, rope_,
                         {.q = q,
                          .k = k,
                          .positions = {positions_.data(), DType::int64, {kSequences}},
                          .q_weight = weight,
                          .k_weight = weight,
                          .layout = mortar::Layout::thd,
                          .v = heads(kHeads + kKvHeads, kKvHeads),
                          .k_cache = {layer.k_cache.data(), DType::f32, paged},
                          .v_cache = {layer.v_cache.data(), DType::fp8_e4m3, paged},
                          .slots = {slots_.data(), DType::int64, {kSequences}},
                          .q_out = q,
                          .k_out = k},
                         share);
  }

  mortar::Context context_{{.threads = 1}};
  mortar::Rope rope_{{.head_dim = kHeadDim, .base = 1e6}};
  std::barrier<> barrier_{kThreads};
  std::array<Layer, kLayers> layers_;
  std::vector<float> hidden_ = std::vector<float>(kSequences * kHidden);
  std::vector<float> residual_ = std::vector<float>(kSequences * kHidden);
  std::vector<float> projection_ = std::vector<float>(kSequences * kProjected);
  std::vector<int8_t> codes_ = std::vector<int8_t>(kSequences * kHidden);
  std::array<float, kSequences> scales_{};
  std::array<int64_t, kSequences> positions_{};
  std::array<int64_t, kSequences> slots_{};
  std::array<int64_t, kSequences> open_block_{};
  int blocks_used_ = 0;
  float phase_ = 0;
};

}  // namespace decode
