#pragma once

#include "core/gpu.h"
#include "core/gradients.h"
#include "core/schedule.h"
#include "core/tasks.h"

namespace mortar::core {

class Backend {
 public:
  virtual ~Backend() = default;

  // The instruction set that its kernels use, or a GPU's name.
  virtual const char* isa() const = 0;
  virtual const Gpu* gpu() const { return nullptr; }

  virtual void run(const RowTask& task, const Schedule& schedule) const = 0;
  virtual void run(const CombineTask& task, const Schedule& schedule) const = 0;
  virtual void run(const DequantizeTask& task, const Schedule& schedule) const = 0;
  virtual void run(const HeadTask& task, const Schedule& schedule) const = 0;
  virtual void run(const QkvTask& task, const Schedule& schedule) const = 0;
  virtual void run(const TablesTask& task, const Schedule& schedule) const = 0;

  virtual bool has_gradients() const { return true; }
  // These two may have no rows, and then write zeros to their column sums.
  virtual void run(const NormGradientTask& task, const Schedule& schedule) const = 0;
  virtual void run(const TableGradientTask& task, const Schedule& schedule) const = 0;
  virtual int64_t workspace_bytes(const ColumnSums& sums) const = 0;
};

}  // namespace mortar::core
