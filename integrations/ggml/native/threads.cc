#include "threads.h"

#include <dlfcn.h>
#include <ggml-backend-impl.h>

#include <atomic>

namespace mortar::ggml {
namespace {

// A symbol of ggml's CPU back end or of a library that it uses, or null.
void* symbol_of_cpu_back_end(const char* name) {
  const ggml_backend_device* cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  Dl_info file{};
  if (cpu == nullptr || dladdr(reinterpret_cast<void*>(cpu->iface.get_name), &file) == 0) {
    return nullptr;
  }
  // It stays open, so that the symbol outlives an unloading of that back end.
  void* library = dlopen(file.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

struct Chunks {
  void (*task)(void*, int64_t);
  void* data;
  int64_t count;
  std::atomic<int64_t> next = 0;

  static void work(void* shared) {
    Chunks& chunks = *static_cast<Chunks*>(shared);
    for (int64_t i = chunks.next++; i < chunks.count; i = chunks.next++) {
      chunks.task(chunks.data, i);
    }
  }
};

}  // namespace

// Linking OpenMP instead could bring in a second runtime, with a team of its own.
Threads::Threads()
    : parallel_(reinterpret_cast<Parallel>(symbol_of_cpu_back_end("GOMP_parallel"))) {}

Launch Threads::launch() {
  if (parallel_ == nullptr || count_ == 1) return {};
  return {.parallel_for = parallel_for, .user = this};
}

// Always the whole team, however few the chunks: libgomp ends the threads that a region leaves out.
void Threads::parallel_for(void* threads, int64_t count, void (*task)(void*, int64_t), void* data) {
  const Threads& self = *static_cast<Threads*>(threads);
  Chunks chunks{task, data, count};
  self.parallel_(Chunks::work, &chunks, self.count_, 0);
}

}  // namespace mortar::ggml
