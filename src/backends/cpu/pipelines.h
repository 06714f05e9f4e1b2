// Each runs rows [begin, end) of a task on the calling thread, with scratch on its stack.
#pragma once

#include "backends/cpu/column_sums.h"
#include "backends/cpu/kernels.h"
#include "core/tasks.h"

namespace mortar::cpu {

void run(const Kernels& kernels, const core::RowTask& task, int64_t begin, int64_t end);
void run(const Kernels& kernels, const core::SoftmaxTask& task, int64_t begin, int64_t end);
void run(const Kernels& kernels, const core::CombineTask& task, int64_t begin, int64_t end);
void run(const Kernels& kernels, const core::DequantizeTask& task, int64_t begin, int64_t end);
void run(const Kernels& kernels, const core::RescaleTask& task, int64_t begin, int64_t end);
void run(const Kernels& kernels, const core::CacheTask& task, int64_t begin, int64_t end);
void run(const Kernels& kernels, const core::HeadTask& task, int64_t begin, int64_t end);
void run(const Kernels& kernels, const core::QkvTask& task, int64_t begin, int64_t end);
void run(const Kernels& kernels, const core::TablesTask& task, int64_t begin, int64_t end);
void run(const Kernels& kernels, const core::ActivationGradientTask& task, int64_t begin,
         int64_t end);
void run(const Kernels& kernels, const core::SoftmaxGradientTask& task, int64_t begin, int64_t end);

// These also add the rows to the partial sums that are not null.
void run(const Kernels& kernels, const core::NormGradientTask& task, int64_t begin, int64_t end,
         PartialSums partial = {});
void run(const Kernels& kernels, const core::AddGradientTask& task, int64_t begin, int64_t end,
         PartialSums partial = {});
void run(const Kernels& kernels, const core::TableGradientTask& task, int64_t begin, int64_t end,
         PartialSums partial);

}  // namespace mortar::cpu
