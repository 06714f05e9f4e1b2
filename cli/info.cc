// mortar info: what this build finds on this machine.
#include <algorithm>
#include <cinttypes>
#include <cstdio>

#include "commands.h"
#include "mortar/mortar.hpp"

namespace mortar::tools {
namespace {

std::string joined(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
  return text;
}

// The first card's name, or why there is none.
std::string first_card(const char* kind) {
  try {
    return Context({.device = kind}).isa();
  } catch (const Error& error) {
    const std::string message = error.what();
    return message.substr(message.find(": ") + 2);
  }
}

void note_missing_float_controls() {
  const vulkan::FloatControls has = vulkan::float_controls(Context({.device = "vulkan"}));
  std::vector<std::string> missing;
  if (!has.keeps_nan) missing.emplace_back("keep NaN and infinity");
  if (!has.keeps_subnormals) missing.emplace_back("keep subnormals");
  if (!has.rounds_to_even) missing.emplace_back("round to even");
  if (missing.empty()) return;
  std::printf("                 it does not promise to %s\n", joined(missing).c_str());
}

}  // namespace

int info() {
  const Context context;
  std::printf("version          %s\n", mortar_version());
  std::printf("devices          %s\n", joined(devices()).c_str());
  std::printf("instruction set  %s (this CPU runs %s)\n", context.isa(), joined(isas()).c_str());
  std::printf("threads          %" PRId64 "\n", context.threads());
  std::printf("cuda             %s\n", first_card("cuda").c_str());
  std::printf("vulkan           %s\n", first_card("vulkan").c_str());
  if (std::ranges::count(devices(), "vulkan") > 0) note_missing_float_controls();
  return 0;
}

}  // namespace mortar::tools
