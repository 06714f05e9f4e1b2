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

// The default threads. The caller works too, and waits for chunks, never for workers: one that is
// asleep, descheduled or lost to fork() simply claims none. Each thread starts on a share of its
// own, so that it meets the rows that its cache holds from the last call, and then helps the
// others.
class Pool {
 public:
  // Makes do with fewer threads where the system refuses one.
  explicit Pool(int64_t threads);
  ~Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  int64_t threads() const { return static_cast<int64_t>(workers_->threads.size()) + 1; }

  // A mortar_parallel_for. While one caller has the workers, the others work alone.
  static void parallel_for(void* pool, int64_t count, void (*task)(void*, int64_t), void* data);

 private:
  // What a child of fork() inherits but must never touch, not even to destroy it.
  struct Workers {
    std::vector<std::thread> threads;
    std::mutex mutex;
    std::condition_variable wake;
  };

  // The unclaimed chunks of one thread. It takes them from the front, and the others from the back.
  struct alignas(8) Range {
    uint32_t begin;
    uint32_t end;
  };
  struct alignas(64) Share {
    std::atomic<Range> range = Range{};
  };

  void run(int64_t count, void (*task)(void*, int64_t), void* data);
  void run_chunks(int64_t thread);
  void work(int64_t thread);
  void wake_workers();

  std::unique_ptr<Workers> workers_ = std::make_unique<Workers>();
  std::vector<Share> shares_;
  pid_t owner_;
  std::atomic<bool> taken_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> sleepers_ = 0;

  // The job. Only a thread that holds one of its chunks reads the plain fields.
  alignas(64) std::atomic<uint64_t> jobs_ = 0;
  void (*task_)(void*, int64_t) = nullptr;
  void* data_ = nullptr;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
};

}  // namespace mortar::core
