// Each chooses a task's kernels and launches them.
#pragma once

#include "backends/cuda/launcher.h"
#include "core/gradients.h"

namespace mortar::cuda {

void launch(const Launcher& launcher, const core::RowTask& task);
void launch(const Launcher& launcher, const core::CombineTask& task);
void launch(const Launcher& launcher, const core::DequantizeTask& task);
void launch(const Launcher& launcher, const core::HeadTask& task);
void launch(const Launcher& launcher, const core::QkvTask& task);
void launch(const Launcher& launcher, const core::TablesTask& task);
void launch(const Launcher& launcher, const core::NormGradientTask& task);
void launch(const Launcher& launcher, const core::TableGradientTask& task);

// A task that has no overload above has no declared stage either, and so never comes here.
void launch(const Launcher&, const auto&) {}

int64_t workspace_bytes(const core::ColumnSums& sums);

NormRule rule_of(const core::NormStage& norm, int64_t width);

// With as many of the pairs from `first` on as it holds.
void fill(Spectrum& spectrum, const core::PositionAngles& angles, int64_t first, int64_t pairs);

// Of a norm on rows of this type.
OptionBits options_of(const core::NormStage& norm, DType dtype);

// Every forward kernel gives a row these threads, so a fused norm has a lone norm's bits (N8).
constexpr int32_t row_team(int64_t width) { return team_size(width, kRowChunks * kChunk); }

}  // namespace mortar::cuda
