#include "call.h"

#include <string_view>

#include "subjects.h"

namespace mortar::fuzz {
namespace {

void backwards(void*, int64_t count, void (*task)(void*, int64_t), void* data) {
  while (count > 0) task(data, --count);
}

}  // namespace

mortar_status Call::explained(mortar_status status) {
  const std::string_view message = error_.message;
  require((status == MORTAR_OK) == message.empty(), "a refusal alone has a message");
  require(std::string_view(mortar_status_name(status)) != "unknown", "a status has a name");
  require(status != MORTAR_DEVICE_ERROR, "no arguments make a device fail", error_.message);
  if (status != MORTAR_OK) last_refusal_ = error_;
  error_.message[0] = '\0';
  return status;
}

void Call::run(
    const std::function<mortar_status(const mortar_context*, const mortar_launch*)>& call) {
  Subject& subject = subjects()[choose.below(std::ssize(subjects()))];
  const mortar_context* context = subject.context;
  ++subject.calls;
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
  // On a GPU only the first part launches, so only it meets the limits that a query foresees.
  const bool met_no_limit = subject.is_gpu && launch.part != 0 && foreseen == MORTAR_UNSUPPORTED;
  require(status != MORTAR_OK || foreseen == MORTAR_OK || met_no_limit,
          "a query accepts every call that works", last_refusal_.message);
  if (status != MORTAR_OK || !with.can_run()) return with.require_unchanged();
  with.require_only_outputs_written();
  ++subject.accepted;
  if (with.has_changed()) ++subject.wrote;
}

}  // namespace mortar::fuzz
