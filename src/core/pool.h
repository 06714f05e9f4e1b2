#pragma once

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace mortar::core {

// The cores that this process may run on.
int64_t usable_cores();

// The default threads. The caller works too, and waits for chunks, never for workers: one that is
// asleep, descheduled or lost to fork() simply claims none.
class Pool {
 public:
  // Makes do with fewer threads where the system refuses one.
  explicit Pool(int64_t threads);
  ~Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  int64_t threads() const { return static_cast<int64_t>(crew_->workers.size()) + 1; }

  // A mortar_parallel_for. While one caller has the workers, the others work alone.
  static void parallel_for(void* pool, int64_t count, void (*task)(void*, int64_t), void* data);

 private:
  // What a child of fork() inherits but must never touch, not even to destroy it.
  struct Crew {
    std::vector<std::thread> workers;
    std::mutex mutex;
    std::condition_variable wake;
  };

  void run(int64_t count, void (*task)(void*, int64_t), void* data);
  bool run_one_chunk();
  void work();
  void wake_workers();

  std::unique_ptr<Crew> crew_ = std::make_unique<Crew>();
  pid_t owner_;
  std::atomic<bool> taken_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> sleepers_ = 0;

  // The job. Only a thread that holds one of its chunks reads the plain fields.
  void (*task_)(void*, int64_t) = nullptr;
  void* data_ = nullptr;
  int64_t count_ = 0;
  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
};

}  // namespace mortar::core
