// The kernels on the 910B's own templates. The cost model records the machine instructions that
// those emit, and computes nothing.
#include "backed_isa.h"

#include <set>

#include "exported.h"
#include "planted.h"

namespace {

// A line for each different PTO instruction: its name, then what it emitted.
const char* trace_of(float contents, const auto& kernel) {
  std::ranges::fill(backed::buffer, contents);
  pto::mocker::ResetTrace();
  kernel();
  std::set<std::string> lines;
  for (const auto& instruction : pto::mocker::GetTrace().executed_pto) {
    std::string line = instruction.name;
    for (const auto& call : instruction.cce_calls) line += " " + call.name;
    lines.insert(line + "\n");
  }
  static std::string text;
  text.clear();
  for (const std::string& line : lines) text += line;
  return text.c_str();
}

}  // namespace

// Scalar code reads `contents` wherever it has not written, which picks the kernel's branches.
EXPORTED const char* trace(const AnyTask* task, float contents) {
  const auto run = [](const auto& one) { mortar::ascend::run(one, {0, 1}); };
  return trace_of(contents, [&] { std::visit(run, *task); });
}

EXPORTED const char* trace_planted(planted::Fault fault) {
  return trace_of(1, [&] { planted::run(fault, 0, 0, 0); });
}
