#include <algorithm>
#include <charconv>
#include <cinttypes>
#include <cstdio>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "commands.h"
#include "mortar/mortar.hpp"

namespace mortar::tools {
namespace {

constexpr const char* kUsage = R"(usage: mortar COMMAND [FLAG...]

mortar info      the version, devices, instruction sets and threads

mortar check     the conformance suite, on every device and instruction set
  --device NAME    on this device only
  --isa NAME       on this instruction set only
  --only TEXT      only the checks with TEXT in their name
  --seed N         draw other inputs

mortar bench     time, GB/s, and the ratio to a copy that moves the same bytes
  --device NAME    on this device only
  --isa NAME       on this instruction set
  --op NAME        this operation only
  --dtype NAME     f32, f16 or bf16 only
  --threads N      instead of one thread and all
  --tokens N       instead of 8192
  --width N        instead of 4096
  --layer          the steps of one Qwen3-8B layer instead, on 512 tokens of bf16
  --json           print JSON

mortar rope CONFIG.json    how a model's RoPE settings were read, and the frequencies
  --layer-type NAME  for this type of layer, or "vision" for the vision tower
  --seq-len N        the largest position + 1, for dynamic scaling and LongRoPE
  --pairing NAME     half, interleave, quarter or interleave_half, instead of the model's
)";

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

int info(const Options&) {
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

struct Flag {
  std::string_view name;
  std::variant<std::string Options::*, int64_t Options::*, bool Options::*> field;
};

struct Command {
  std::string_view name;
  int (*run)(const Options&);
  std::vector<Flag> flags;
  std::string Options::* operand = nullptr;  // takes the one word that is no flag
};

int64_t parse_count(const std::string& flag, std::string_view text) {
  constexpr int64_t kMost = int64_t{1} << 24;
  int64_t value = 0;
  const bool whole = std::from_chars(text.begin(), text.end(), value).ptr == text.end();
  if (whole && value > 0 && value <= kMost) return value;
  throw UsageError(flag + " must be from 1 to 2^24, got \"" + std::string(text) + "\"");
}

// A value follows its flag as the next word, or after "=".
Options parse(const Command& command, std::span<const std::string> words) {
  Options options;
  for (size_t i = 0; i < words.size(); ++i) {
    if (command.operand != nullptr && (options.*command.operand).empty() &&
        !words[i].starts_with("-")) {
      options.*command.operand = words[i];
      continue;
    }
    const size_t equals = words[i].find('=');
    const std::string name = words[i].substr(0, equals);
    const auto flag = std::ranges::find(command.flags, name, &Flag::name);
    if (flag == command.flags.end()) {
      throw UsageError(std::string(command.name) + " does not take " + words[i]);
    }
    if (const auto* field = std::get_if<bool Options::*>(&flag->field)) {
      if (equals != std::string::npos) throw UsageError(name + " takes no value");
      options.*(*field) = true;
      continue;
    }
    if (equals == std::string::npos && ++i == words.size())
      throw UsageError(name + " needs a value");
    const std::string value = equals == std::string::npos ? words[i] : words[i].substr(equals + 1);
    if (const auto* field = std::get_if<int64_t Options::*>(&flag->field)) {
      options.*(*field) = parse_count(name, value);
    } else {
      options.*std::get<std::string Options::*>(flag->field) = value;
    }
  }
  return options;
}

int dispatch(std::span<const std::string> words) {
  const Flag device{"--device", &Options::device};
  const Flag isa{"--isa", &Options::isa};
  const Command commands[] = {
      {"info", info, {}},
      {"check", check, {device, isa, {"--only", &Options::only}, {"--seed", &Options::seed}}},
      {"bench",
       bench,
       {device,
        isa,
        {"--op", &Options::op},
        {"--dtype", &Options::dtype},
        {"--threads", &Options::threads},
        {"--tokens", &Options::tokens},
        {"--width", &Options::width},
        {"--layer", &Options::layer},
        {"--json", &Options::json}}},
      {"rope",
       rope,
       {{"--layer-type", &Options::layer_type},
        {"--seq-len", &Options::seq_len},
        {"--pairing", &Options::pairing}},
       &Options::config},
  };
  if (std::ranges::any_of(words,
                          [](const auto& word) { return word == "--help" || word == "-h"; })) {
    std::fputs(kUsage, stdout);
    return 0;
  }
  if (words.empty()) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  if (words[0] == "--version") {
    std::printf("mortar %s\n", mortar_version());
    return 0;
  }
  const Command* command = std::ranges::find(commands, words[0], &Command::name);
  if (command == std::end(commands)) throw UsageError("there is no command " + words[0]);
  return command->run(parse(*command, words.subspan(1)));
}

}  // namespace
}  // namespace mortar::tools

int main(int argc, char** argv) {
  try {
    return mortar::tools::dispatch(std::vector<std::string>(argv + 1, argv + argc));
  } catch (const mortar::tools::UsageError& error) {
    std::fprintf(stderr, "mortar: %s\nSee mortar --help.\n", error.what());
    return 2;
  } catch (const std::bad_alloc&) {
    std::fputs("mortar: out of memory\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mortar: %s\n", error.what());
  }
  return 1;
}
