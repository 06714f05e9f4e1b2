// A stand-in for libcuda.so.1 with one card, "emulated". Its memory is the host's, and its streams
// run at once unless they are being captured. It refuses what a driver would.
//
// MORTAR_EMULATOR_BACKWARD=1 reverses the threads' order. MORTAR_EMULATOR_CARD=75 and
// MORTAR_EMULATOR_VERSION=11080 make it pose as another card and driver.
#include "emulator/driver.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's
struct CUgraph_st {
  std::vector<CUgraphNode_st> nodes;
  bool invalidated = false;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  std::unique_ptr<CUgraph_st> capture;
};
// NOLINTEND(readability-identifier-naming)

namespace {

using namespace mortar::emulator;

constexpr size_t kMemoryBytes = size_t{16} << 30;
constexpr size_t kSoiledBytes = size_t{64} << 20;  // new memory holds NaNs up to here

thread_local int contexts = 0;
thread_local CUstream capturing = nullptr;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

std::mutex memory_mutex;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it must outlive other static objects
auto& allocations = *new std::map<CUdeviceptr, size_t>;
size_t allocated = 0;

void* on_host(CUdeviceptr address) { return std::bit_cast<void*>(address); }

bool is_default(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

CUresult end_capture_badly(CUstream stream) {
  stream->capture->invalidated = true;
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult copy(void* to, const void* from, size_t bytes, CUstream stream) {
  return enqueue(stream, {CU_GRAPH_NODE_TYPE_MEMCPY, [=] { std::memcpy(to, from, bytes); }});
}

}  // namespace

namespace mortar::emulator {

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? static_cast<int>(std::strtol(text, nullptr, 10)) : otherwise;
}

CUresult outside_capture() {
  if (contexts == 0) return CUDA_ERROR_INVALID_CONTEXT;
  const bool allowed = capturing == nullptr || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED;
  return allowed ? CUDA_SUCCESS : end_capture_badly(capturing);
}

CUresult enqueue(CUstream stream, const CUgraphNode_st& node) {
  if (contexts == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (is_default(stream) || stream->capture == nullptr) {
    node.run();
    return CUDA_SUCCESS;
  }
  if (stream->capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  stream->capture->nodes.push_back(node);
  return CUDA_SUCCESS;
}

}  // namespace mortar::emulator

// ---- The card

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult error, const char** text) {
  switch (error) {
    case CUDA_ERROR_INVALID_VALUE: return give(text, "invalid argument");
    case CUDA_ERROR_OUT_OF_MEMORY: return give(text, "out of memory");
    case CUDA_ERROR_INVALID_CONTEXT: return give(text, "no current context");
    case CUDA_ERROR_NOT_FOUND: return give(text, "no such kernel");
    case CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED: return give(text, "not permitted during capture");
    case CUDA_ERROR_STREAM_CAPTURE_INVALIDATED:
      return give(text, "an earlier error ended the capture");
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDriverGetVersion(int* version) {
  return give(version, setting("MORTAR_EMULATOR_VERSION", CUDA_VERSION));
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const int card = setting("MORTAR_EMULATOR_CARD", 90);
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return give(value, card / 10);
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return give(value, card % 10);
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) { return give(count, 1); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return ordinal == 0 ? give(device, 0) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetName(char* name, int bytes, CUdevice) {
  std::snprintf(name, bytes, "emulated");
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return give(context, reinterpret_cast<CUcontext>(&allocated));
}

CUresult cuCtxPushCurrent(CUcontext) { return give(&contexts, contexts + 1); }
CUresult cuCtxPopCurrent(CUcontext*) {
  return contexts > 0 ? give(&contexts, contexts - 1) : CUDA_ERROR_INVALID_CONTEXT;
}

// ---- Memory. It has no padding, so ASan sees the first byte too many.

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (const CUresult result = outside_capture()) return result;
  const std::lock_guard lock(memory_mutex);
  void* memory = nullptr;
  if (bytes > kMemoryBytes - allocated || posix_memalign(&memory, 256, bytes) != 0) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *address =
      reinterpret_cast<CUdeviceptr>(std::memset(memory, 0xFF, std::min(bytes, kSoiledBytes)));
  allocated += allocations[*address] = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  if (const CUresult result = outside_capture()) return result;
  const std::lock_guard lock(memory_mutex);
  const auto found = allocations.extract(address);
  if (!found) return CUDA_ERROR_INVALID_VALUE;
  allocated -= found.mapped();
  std::free(on_host(address));
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  return cuMemAlloc(reinterpret_cast<CUdeviceptr*>(memory), bytes);
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  const std::lock_guard lock(memory_mutex);
  *total = kMemoryBytes;
  return give(free, kMemoryBytes - allocated);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return copy(on_host(to), from, bytes, stream);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(to, on_host(from), bytes, stream);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(on_host(to), on_host(from), bytes, stream);
}

// ---- Streams and graphs

CUresult cuStreamCreate(CUstream* stream, unsigned) { return give(stream, new CUstream_st); }

CUresult cuStreamDestroy(CUstream stream) {
  delete stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  return !is_default(stream) && stream->capture != nullptr ? end_capture_badly(stream)
                                                           : outside_capture();
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return give(mode, std::exchange(capture_mode, *mode));
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  if (is_default(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  stream->capture = std::make_unique<CUgraph_st>();
  return give(&capturing, stream);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  capturing = nullptr;
  std::unique_ptr<CUgraph_st> captured = std::move(stream->capture);
  *graph = captured->invalidated ? nullptr : captured.release();
  return *graph != nullptr ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  if (nodes == nullptr) return give(count, graph->nodes.size());
  *count = std::min(*count, graph->nodes.size());
  for (size_t i = 0; i < *count; ++i) nodes[i] = &graph->nodes[i];
  return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* params) {
  if (node->type != CU_GRAPH_NODE_TYPE_KERNEL) return CUDA_ERROR_INVALID_VALUE;
  return give(params, CUDA_KERNEL_NODE_PARAMS{.func = node->function});
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* ready, CUgraph graph, unsigned long long) {
  return give(ready, new CUgraphExec_st{*graph});
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
  const auto work = [=] {
    for (const CUgraphNode_st& node : ready->nodes) node.run();
  };
  return enqueue(stream, {CU_GRAPH_NODE_TYPE_GRAPH, work});
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec ready) {
  delete ready;
  return CUDA_SUCCESS;
}
