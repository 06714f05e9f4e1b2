#include "checks/suite.h"

#include "problems/mirror.h"

namespace mortar::tools {
namespace {

std::vector<void (*)(Suite&)>& check_adders() {
  static std::vector<void (*)(Suite&)> adders;
  return adders;
}

}  // namespace

bool Check::applies_to(const Context& context) const {
  const std::string_view device = context.device();
  switch (applies) {
    case Applies::always: break;
    case Applies::beside_reference: return device != "reference";
    case Applies::to_simd: return device == "cpu" && std::string_view(context.isa()) != "portable";
    case Applies::to_vulkan: return is_vulkan(context);
  }
  return true;
}

Checks::Checks(void (*add)(Suite&)) noexcept { check_adders().push_back(add); }

Suite::Suite() {
  for (const auto add_checks : check_adders()) add_checks(*this);
}

void Suite::add(const std::string& name, const std::function<void(Trial&)>& run, Applies applies) {
  expect(checks_.emplace(name, Check{run, applies}).second, "two checks are called " + name);
}

void Suite::add_each(const char* name, FamilyCheck run, Applies applies) {
  add_where(name, run, applies, [](const Family&) { return true; });
}

void Suite::add_where(const char* name, FamilyCheck run, Applies applies, Property property) {
  add_where(name, run, applies, [&](const Family& family) { return family.has(property); });
}

void Suite::add_where(const char* name, FamilyCheck run, Applies applies,
                      const std::function<bool(const Family&)>& holds) {
  const std::string prefix = std::string(name) + ": ";
  const size_t before = checks_.size();
  for (const Family& family : families()) {
    if (!holds(family)) continue;
    add(prefix + family.name, [run, &family](Trial& trial) { run(trial, family); }, applies);
  }
  expect(checks_.size() > before, prefix + "it asks for a family that there is not");
}

void Suite::add_for(const char* name, FamilyCheck run, Applies applies,
                    std::initializer_list<std::string_view> wanted) {
  expect(wanted.size() > 0, std::string(name) + ": it names no family");
  for (const std::string_view each : wanted)
    add_where(name, run, applies, [&](const Family& family) { return family.name == each; });
}

}  // namespace mortar::tools
