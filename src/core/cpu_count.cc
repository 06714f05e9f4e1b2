#include "core/cpu_count.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

namespace mortar::core {
namespace {

namespace fs = std::filesystem;

int64_t allowed_cores() {
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1U, std::thread::hardware_concurrency());
}

// No limit is written as "max" in version 2 of control groups, and as -1 in version 1.
int64_t within_quota(int64_t cores, const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream both(group / "cpu.max"); both) {
    both >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::min(cores, (quota - 1) / period + 1) : cores;
}

}  // namespace

int64_t usable_cores(const fs::path& root) {
  int64_t cores = allowed_cores();
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    const bool version_2 = controllers.empty();
    if (!version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // Any group above this one may be stricter. A container sees its own at the top.
    fs::path group = root / (version_2 ? "sys/fs/cgroup" : "sys/fs/cgroup/cpu");
    cores = within_quota(cores, group);
    for (const fs::path& step : fs::path(path).relative_path()) {
      cores = within_quota(cores, group /= step);
    }
  }
  return cores;
}

}  // namespace mortar::core
