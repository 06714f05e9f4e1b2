// Puts one call's kernels on its stream.
#pragma once

#include <algorithm>
#include <bit>

#include "backends/cuda/driver.h"
#include "backends/cuda/params.h"

namespace mortar::cuda {

enum class Family : uint8_t {
  norm,
  quantize,
  gradient,
  head,
  dequantize,
  combine,
  scatter,
  tables,
  table_gradient,
  fold
};

// The first four hold a row in registers: in one storage type, or as f32 for operands of any types.
// A wide row is streamed. All but the last need the aligned layout.
enum class Variant : uint8_t { f32, f16, bf16, mixed, wide, strided };

constexpr int kFamilies = 10;
constexpr int kVariants = 6;
constexpr const char* kKernelNames[kFamilies][kVariants] = {
    {"norm_f32", "norm_f16", "norm_bf16", "norm_mixed", "norm_wide", "norm_strided"},
    {"quantize_f32", "quantize_f16", "quantize_bf16", "quantize_mixed", "quantize_wide",
     "quantize_strided"},
    {"gradient_f32", "gradient_f16", "gradient_bf16", "gradient_mixed", "gradient_wide",
     "gradient_strided"},
    {"head_f32", "head_f16", "head_bf16", "head_mixed", nullptr, "head_strided"},
    {nullptr, nullptr, nullptr, "dequantize_mixed", nullptr, "dequantize_strided"},
    {nullptr, nullptr, nullptr, nullptr, nullptr, "combine_strided"},
    {nullptr, nullptr, nullptr, nullptr, nullptr, "scatter_strided"},
    {nullptr, nullptr, nullptr, nullptr, nullptr, "tables_strided"},
    {nullptr, nullptr, nullptr, nullptr, nullptr, "table_gradient_strided"},
    {nullptr, nullptr, nullptr, nullptr, nullptr, "fold_strided"}};

// The variant for operands of these types, some of which may be absent.
inline Variant variant_of(DType dtype, std::initializer_list<DType> others) {
  const auto differs = [&](DType other) { return other != DType::none && other != dtype; };
  if (std::ranges::any_of(others, differs)) return Variant::mixed;
  if (dtype == DType::f32) return Variant::f32;
  return dtype == DType::f16 ? Variant::f16 : Variant::bf16;
}

// What a device has ready before any launch.
struct Kernels {
  LaunchCalls calls;
  CUcontext context;
  CUfunction functions[kFamilies][kVariants];
  Faults faults;
};

using core::divide_up;

// The threads for a row of which each takes `columns`, as far as a block has that many (N6).
constexpr int32_t team_size(int64_t width, int columns) {
  const int64_t threads = std::min<int64_t>(divide_up(width, columns), kMostThreads);
  return static_cast<int32_t>(threads <= kWarp ? std::bit_ceil(static_cast<uint32_t>(threads))
                                               : divide_up(threads, kWarp) * kWarp);
}

struct Blocks {
  int64_t count;
  int threads;
  int shared_bytes;

  static Blocks of(const Teams& teams) {
    if (teams.size > kWarp) return {teams.count, teams.size, teams.size / kWarp * kTotalBytes};
    return {divide_up(teams.count, kBlockOfTeams / teams.size), kBlockOfTeams, 0};
  }
};

class Launcher {
 public:
  Launcher(const Kernels& kernels, core::Stream& stream) : kernels_(kernels), stream_(stream) {}

  Faults faults() const { return kernels_.faults; }

  template <class Params>
  void launch(Family family, Variant variant, const Blocks& blocks, Params& params) const {
    static_assert(sizeof(Params) <= 4096, "the most that every driver passes to a kernel");
    launch(family, variant, blocks, &params, sizeof(params));
  }

  template <class Params>
  void launch(Family family, Variant variant, Params& params) const {
    launch(family, variant, Blocks::of(params.teams), params);
  }

 private:
  void launch(Family family, Variant variant, const Blocks& blocks, void* params,
              size_t bytes) const;

  const Kernels& kernels_;
  core::Stream& stream_;
};

}  // namespace mortar::cuda
