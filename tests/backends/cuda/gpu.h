// What the tests of a CUDA device share. They run on whichever driver Mortar loads.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

namespace mortar::tools {
constexpr const char* kGpu = "cuda";
constexpr const char* kNoGpu = "there is no CUDA device";
}  // namespace mortar::tools

#include "../gpu/fixtures.h"

// The driver's function, by the name of its current version.
#define QUOTE(name) #name
#define DRIVER(name) reinterpret_cast<decltype(&(name))>(driver_function(QUOTE(name)))

namespace mortar::tools {

inline void* driver_function(const char* name) {
  const char* file = std::getenv("MORTAR_CUDA_DRIVER");  // NOLINT(concurrency-mt-unsafe)
  void* function = dlsym(dlopen(file != nullptr ? file : "libcuda.so.1", RTLD_NOW), name);
  expect(function != nullptr, std::string("the driver has no ") + name);
  return function;
}

inline void must(CUresult result) {
  expect(result == CUDA_SUCCESS, "CUDA error " + std::to_string(result));
}

// Makes the primary context current, as a runtime does, for the test's own calls.
class InContext {
 public:
  InContext() {
    must(DRIVER(cuDevicePrimaryCtxRetain)(&context_, 0));
    must(DRIVER(cuCtxPushCurrent)(context_));
  }
  ~InContext() { pop_(&context_); }

 private:
  CUcontext context_ = nullptr;
  decltype(&cuCtxPopCurrent) pop_ = DRIVER(cuCtxPopCurrent);
};

class Stream {
 public:
  explicit Stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    const InContext current;
    CUstream made = nullptr;
    must(DRIVER(cuStreamCreate)(&made, flags));
    handle_.reset(made, DRIVER(cuStreamDestroy));
  }

  CUstream get() const { return handle_.get(); }
  Launch launch() const { return {.stream = get()}; }

 private:
  std::shared_ptr<CUstream_st> handle_;
};

// Captured in the strictest mode, which any allocation, freeing or waiting would end with an error.
class Graph {
 public:
  Graph(const Stream& stream, const std::function<void(const Launch&)>& work) : stream_(stream) {
    const InContext current;
    must(DRIVER(cuStreamBeginCapture)(stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL));
    std::exception_ptr failure;
    try {
      work(stream.launch());
    } catch (...) {
      failure = std::current_exception();
    }
    CUgraph graph = nullptr;
    const CUresult ended = DRIVER(cuStreamEndCapture)(stream.get(), &graph);
    if (ended == CUDA_SUCCESS) graph_.reset(graph, DRIVER(cuGraphDestroy));
    if (failure) std::rethrow_exception(failure);
    must(ended);
  }

  // The driver keeps what it is running, so nothing need wait here.
  void launch() const {
    const InContext current;
    CUgraphExec ready = nullptr;
    must(DRIVER(cuGraphInstantiateWithFlags)(&ready, graph_.get(), 0));
    must(DRIVER(cuGraphLaunch)(ready, stream_.get()));
    must(DRIVER(cuGraphExecDestroy)(ready));
  }

  void replay() const {
    launch();
    const InContext current;
    must(DRIVER(cuStreamSynchronize)(stream_.get()));
  }

  // It throws at a node of another kind.
  std::vector<std::string> kernels() const {
    const InContext current;
    size_t count = 0;
    must(DRIVER(cuGraphGetNodes)(graph_.get(), nullptr, &count));
    std::vector<CUgraphNode> nodes(count);
    if (count > 0) must(DRIVER(cuGraphGetNodes)(graph_.get(), nodes.data(), &count));
    std::vector<std::string> names;
    for (CUgraphNode node : nodes) {
      CUDA_KERNEL_NODE_PARAMS params{};
      const char* name = nullptr;
      must(DRIVER(cuGraphKernelNodeGetParams)(node, &params));
      must(DRIVER(cuFuncGetName)(&name, params.func));
      names.emplace_back(name);
    }
    return names;
  }

 private:
  Stream stream_;
  std::shared_ptr<CUgraph_st> graph_;
};

}  // namespace mortar::tools
