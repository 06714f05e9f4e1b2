#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace mortar::python {
namespace {

using Codes = std::vector<int32_t>;
using Operand = std::tuple<std::string, std::vector<int64_t>, Codes, std::optional<Codes>>;

std::vector<std::pair<Codes, Codes>> infer(const std::string& operation, int32_t whole_axes,
                                           const std::vector<Operand>& given) {
  std::vector<Sharded> operands;
  operands.reserve(given.size());
  for (const auto& [name, shape, placements, axes] : given)
    operands.push_back({name, shape, placements, axes});
  std::vector<std::pair<Codes, Codes>> uses;
  for (const LocalUse& use : infer_sharding(operation.c_str(), whole_axes, operands))
    uses.emplace_back(use.cuts, use.gradient);
  return uses;
}

}  // namespace

void bind_sharding(nb::module_& module) {
  module.attr("REPLICATE") = kReplicate;
  module.attr("PARTIAL") = kPartial;
  define(module, "infer_sharding", infer);
}

}  // namespace mortar::python
