#include "core/pool.h"

#include <unistd.h>

#include <chrono>
#include <exception>

namespace mortar::core {
namespace {

// Waking a sleeper takes 7-16 us, so a worker stays up over the gap between back-to-back calls.
constexpr std::chrono::microseconds kSpinTime{50};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns whether `done` came true within kSpinTime.
template <class Predicate>
bool spin_until(const Predicate& done) {
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 16; ++i) {
      if (done()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

Pool::Pool(int64_t threads) : shares_(threads), owner_(getpid()) {
  workers_->threads.reserve(threads - 1);
  try {
    for (int64_t i = 1; i < threads; ++i) workers_->threads.emplace_back([this, i] { work(i); });
  } catch (const std::exception&) {
    return;  // threads() tells the caller how many started
  }
}

Pool::~Pool() {
  if (getpid() != owner_) {
    [[maybe_unused]] const Workers* abandoned = workers_.release();
    return;
  }
  stopping_ = true;
  wake_workers();
  for (std::thread& worker : workers_->threads) worker.join();
}

void Pool::parallel_for(void* pool, int64_t count, void (*task)(void*, int64_t), void* data) {
  auto& self = *static_cast<Pool*>(pool);
  if (self.taken_.exchange(true, std::memory_order_acquire)) {
    for (int64_t i = 0; i < count; ++i) task(data, i);
    return;
  }
  self.run(count, task, data);
  self.taken_.store(false, std::memory_order_release);
}

void Pool::run(int64_t count, void (*task)(void*, int64_t), void* data) {
  task_ = task;
  data_ = data;
  unfinished_.store(count, std::memory_order_relaxed);
  const int64_t shares = std::ssize(shares_);
  const auto start = [&](int64_t i) {
    return static_cast<uint32_t>((i * count + shares - 1) / shares);
  };
  for (int64_t i = 0; i < shares; ++i) {
    shares_[i].range.store({start(i), start(i + 1)}, std::memory_order_release);
  }
  ++jobs_;
  if (sleepers_ > 0 && getpid() == owner_) wake_workers();
  run_chunks(0);
  const auto finished = [&] { return unfinished_.load(std::memory_order_acquire) == 0; };
  while (!spin_until(finished)) std::this_thread::yield();
}

void Pool::run_chunks(int64_t thread) {
  for (size_t i = 0; i < shares_.size(); ++i) {
    std::atomic<Range>& share = shares_[(thread + i) % shares_.size()].range;
    for (Range left = share.load(std::memory_order_relaxed); left.begin < left.end;) {
      const Range rest = i == 0 ? Range{left.begin + 1, left.end} : Range{left.begin, left.end - 1};
      if (!share.compare_exchange_weak(left, rest, std::memory_order_acquire)) continue;
      task_(data_, i == 0 ? left.begin : rest.end);
      unfinished_.fetch_sub(1, std::memory_order_release);
      left = rest;
    }
  }
}

void Pool::work(int64_t thread) {
  uint64_t seen = 0;
  const auto wanted = [&] { return jobs_ != seen || stopping_; };
  while (!stopping_) {
    seen = jobs_;
    run_chunks(thread);
    if (spin_until(wanted)) continue;
    std::unique_lock lock(workers_->mutex);
    ++sleepers_;
    workers_->wake.wait(lock, wanted);
    --sleepers_;
  }
}

void Pool::wake_workers() {
  // Once the lock has been free, every worker has either seen the news or begun to wait.
  {
    const std::lock_guard lock(workers_->mutex);
  }
  workers_->wake.notify_all();
}

}  // namespace mortar::core
