#include "call.h"

#include <string_view>

namespace mortar::fuzz {
namespace {

// Each instruction set, and the reference.
const std::vector<mortar_context*>& contexts() {
  static const auto& all = *new std::vector([] {
    std::vector<mortar_context*> made;
    const auto add = [&](const char* device, const char* isa) {
      const mortar_context_options options{sizeof(options), device, isa, 1};
      require(mortar_context_create(&options, &made.emplace_back(), nullptr) == MORTAR_OK,
              "a listed instruction set works");
    };
    for (int32_t i = 0; mortar_isa_name(i) != nullptr; ++i) add("cpu", mortar_isa_name(i));
    add("reference", nullptr);
    return made;
  }());
  return all;
}

void backwards(void*, int64_t count, void (*task)(void*, int64_t), void* data) {
  while (count > 0) task(data, --count);
}

}  // namespace

mortar_status Call::explained(mortar_status status) {
  const std::string_view message = error_.message;
  require((status == MORTAR_OK) == message.empty(), "a refusal alone has a message");
  require(std::string_view(mortar_status_name(status)) != "unknown", "a status has a name");
  error_.message[0] = '\0';
  return status;
}

void Call::run(
    const std::function<mortar_status(const mortar_context*, const mortar_launch*)>& call) {
  const mortar_context* context = contexts()[choose.below(std::ssize(contexts()))];
  with.remember();
  mortar_plan plan{sizeof(plan)};
  const mortar_launch query{.size = sizeof(query), .plan = &plan};
  const mortar_status foreseen = call(context, &query);
  with.require_unchanged();
  if (!with.can_check_values()) return;

  std::vector<std::byte> workspace(std::min<size_t>(plan.workspace_bytes, 1 << 24));
  if (choose.rarely() && !workspace.empty()) workspace.pop_back();
  mortar_launch launch{.size = sizeof(launch),
                       .workspace = workspace.data(),
                       .workspace_bytes = workspace.size(),
                       .parallel_for = choose.often() ? backwards : nullptr};
  if (choose.sometimes()) {
    launch.parts = choose.integer(3);
    launch.part = choose.integer(choose.below(3));
  }
  // The last of this many parts has no rows, but its addresses are checked as any other's are.
  if (!with.can_run()) {
    launch.parts = INT64_MAX;
    launch.part = launch.parts - 1;
  }
  const mortar_status status = call(context, with.can_run() ? with.sized(launch) : &launch);
  require(status != MORTAR_OK || foreseen == MORTAR_OK, "a query accepts every call that works");
  status == MORTAR_OK&& with.can_run() ? with.require_only_outputs_written()
                                       : with.require_unchanged();
}

}  // namespace mortar::fuzz
