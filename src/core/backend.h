#pragma once

#include <variant>

#include "core/gpu.h"
#include "core/gradients.h"
#include "core/schedule.h"
#include "core/tasks.h"

namespace mortar::core {

// One with column sums may have no rows, and then writes zeros to them.
using Task =
    std::variant<const RowTask*, const SoftmaxTask*, const CombineTask*, const DequantizeTask*,
                 const RescaleTask*, const HeadTask*, const CacheTask*, const QkvTask*,
                 const TablesTask*, const NormGradientTask*, const AddGradientTask*,
                 const ActivationGradientTask*, const SoftmaxGradientTask*,
                 const TableGradientTask*>;

class Backend {
 public:
  explicit Backend(const Features& declared) : served(declared) {}
  virtual ~Backend() = default;

  // The instruction set that its kernels use, or a GPU's name.
  virtual const char* isa() const = 0;
  virtual const Gpu* gpu() const { return nullptr; }

  virtual void run(Task task, const Schedule& schedule) const = 0;
  virtual int64_t workspace_bytes(const ColumnSums&) const { return 0; }

  // A task with anything else is refused before it comes here.
  const Features served;
};

}  // namespace mortar::core
