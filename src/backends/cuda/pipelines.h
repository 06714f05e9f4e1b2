// Each chooses a task's kernels and launches them.
#pragma once

#include "backends/cuda/launcher.h"
#include "backends/cuda/layouts.h"
#include "core/gradients.h"

namespace mortar::cuda {

void launch(const Launcher& launcher, const core::RowTask& task);
void launch(const Launcher& launcher, const core::SoftmaxTask& task);
void launch(const Launcher& launcher, const core::CombineTask& task);
void launch(const Launcher& launcher, const core::DequantizeTask& task);
void launch(const Launcher& launcher, const core::RescaleTask& task);
void launch(const Launcher& launcher, const core::CacheTask& task);
void launch(const Launcher& launcher, const core::HeadTask& task);
void launch(const Launcher& launcher, const core::QkvTask& task);
void launch(const Launcher& launcher, const core::TablesTask& task);
void launch(const Launcher& launcher, const core::NormGradientTask& task);
void launch(const Launcher& launcher, const core::AddGradientTask& task);
void launch(const Launcher& launcher, const core::ActivationGradientTask& task);
void launch(const Launcher& launcher, const core::SoftmaxGradientTask& task);
void launch(const Launcher& launcher, const core::TableGradientTask& task);

// Launches params_of(views), in the aligned layout if that fits and is allowed, or else strided.
template <class ParamsOf>
void launch_fitting(const Launcher& launcher, Family family, const core::Grid& grid,
                    const ParamsOf& params_of, bool may_align = true) {
  Views<Aligned> aligned(grid);
  auto params = params_of(aligned);
  if (aligned.fit() && may_align) return launcher.launch(family, params);
  Views<Strided> strided(grid);
  auto any = params_of(strided);
  launcher.launch(family, any);
}

int64_t workspace_bytes(const core::ColumnSums& sums);

NormRule rule_of(const core::NormStage& norm, int64_t width);

// Fills the spectrum with as many of the pairs from `first` on as it holds.
void fill(Spectrum& spectrum, const core::PositionAngles& angles, int64_t first, int64_t pairs);

// Of a norm on rows of this type.
OptionBits options_of(const core::NormStage& norm, DType dtype);

constexpr OptionBits options_of(const core::GateStage& gate) {
  return (gate.first ? kGateFirst : kGateLast) |
         when(gate.kind != Activation::silu, kOtherFunction);
}

// Every forward kernel gives a row these threads, so a fused norm has a lone norm's bits (N8).
constexpr int32_t row_team(int64_t width) { return team_size(width, kRowChunks * kChunk); }

constexpr OptionBits width_options(int64_t width) {
  return when(width > kMaxThreads * kRowChunks * kChunk, kWide) |
         when(row_team(width) < kWarp, kSubWarp);
}

}  // namespace mortar::cuda
