// The kernels on Huawei's CPU simulator, under the checker.
#include "watched_isa.h"

#include "exported.h"
#include "planted.h"

struct Report {
  int32_t loads;
  int32_t overlapped_loads;
  char fault[256];
};

namespace {

void on_core(uint32_t block, std::optional<Checker::Link> broken, Report& report,
             const auto& kernel) {
  const pto::cpu_sim::ScopedExecutionContext context(block, 0);
  Checker checker(broken);
  watched::checker = &checker;
  kernel();
  report.loads += checker.loads();
  report.overlapped_loads += checker.overlapped_loads();
  if (report.fault[0] == 0) checker.finish().copy(report.fault, sizeof(report.fault) - 1);
}

}  // namespace

// Runs cores [first, last) of a launch, in turn. `broken` is null, or two pipes.
EXPORTED void simulate(const AnyTask* task, int first, int last, int cores, const Pipe* broken,
                       Report* report) {
  std::optional<Checker::Link> link;
  if (broken != nullptr) link = {broken[0], broken[1]};
  const auto run = [&](const auto& one) { mortar::ascend::run(one, {get_block_idx(), cores}); };
  for (int block = first; block < last; ++block) {
    on_core(block, link, *report, [&] { std::visit(run, *task); });
  }
}

EXPORTED void simulate_planted(planted::Fault fault, uint64_t x, uint64_t y, uint64_t q,
                               Report* report) {
  on_core(0, {}, *report, [&] { planted::run(fault, x, y, q); });
}
