#include "emulator/backlog.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

namespace mortar::emulator {
namespace {

struct Work {
  Track track;
  std::function<void()> run;
  bool is_due = false;
};

std::mutex mutex;  // held while work runs, too
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it must outlive other static objects
auto& backlog = *new std::vector<Work>;

bool are_ordered(Track a, Track b) {
  return a == b || (a == kLegacyTrack && b.blocks) || (b == kLegacyTrack && a.blocks);
}

}  // namespace

Track new_track(bool blocks) {
  static std::atomic<uint64_t> last = kLegacyTrack.number;
  return {++last, blocks};
}

void defer(Track track, std::function<void()> work) {
  const std::lock_guard lock(mutex);
  backlog.push_back({track, std::move(work)});
}

// Work that is due waits for earlier work in its turn, so the search goes backward.
void finish(Track track) {
  const std::lock_guard lock(mutex);
  std::vector<Track> waiting{track};
  std::for_each(backlog.rbegin(), backlog.rend(), [&](Work& work) {
    work.is_due =
        std::ranges::any_of(waiting, [&](Track later) { return are_ordered(work.track, later); });
    if (work.is_due && std::ranges::count(waiting, work.track) == 0) waiting.push_back(work.track);
  });
  for (const Work& work : backlog) {
    if (work.is_due) work.run();
  }
  std::erase_if(backlog, [](const Work& work) { return work.is_due; });
}

void finish_all() {
  const std::lock_guard lock(mutex);
  for (const Work& work : std::exchange(backlog, {})) work.run();
}

}  // namespace mortar::emulator
