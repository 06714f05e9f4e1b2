// Each lowers a task to its dispatches.
#pragma once

#include "backends/vulkan/backend.h"
#include "backends/vulkan/launcher.h"

namespace mortar::vulkan {

void launch(Launcher& launcher, const core::RowTask& task);
void launch(Launcher& launcher, const core::CombineTask& task);
void launch(Launcher& launcher, const core::DequantizeTask& task);
void launch(Launcher& launcher, const ImageTask& task);
void launch(Launcher& launcher, const core::HeadTask& task);
void launch(Launcher& launcher, const core::QkvTask& task);
void launch(Launcher& launcher, const core::TablesTask& task);

// Its result is rounded to `result`.
void add_norm(Dispatch& dispatch, const core::NormStage& norm, DType result);

}  // namespace mortar::vulkan
