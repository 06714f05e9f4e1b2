// Each lowers a task to its dispatches.
#pragma once

#include "backends/vulkan/backend.h"
#include "backends/vulkan/launcher.h"

namespace mortar::vulkan {

void launch(Launcher& launcher, const core::RowTask& task);
void launch(Launcher& launcher, const core::SoftmaxTask& task);
void launch(Launcher& launcher, const core::CombineTask& task);
void launch(Launcher& launcher, const core::DequantizeTask& task);
void launch(Launcher& launcher, const core::RescaleTask& task);
void launch(Launcher& launcher, const core::CacheTask& task);
void launch(Launcher& launcher, const ImageTask& task);
void launch(Launcher& launcher, const core::HeadTask& task);
void launch(Launcher& launcher, const core::QkvTask& task);
void launch(Launcher& launcher, const core::TablesTask& task);

// A task that has no overload above has no declared stage either, and so never comes here.
void launch(Launcher&, const auto&) { fail(Status::unsupported, "the task", "it has no shader"); }

void add_stats(Dispatch& dispatch, const core::SplitStats& stats);
// Its result is rounded to `result`.
void add_norm(Dispatch& dispatch, const core::NormStage& norm, DType result);

}  // namespace mortar::vulkan
