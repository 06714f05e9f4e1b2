// A stand-in for libcuda.so.1 with one card, "emulated". It refuses what a driver would.
//
// MORTAR_EMULATOR_BACKWARD=1 reverses the threads' order. MORTAR_EMULATOR_CARD=75 and
// MORTAR_EMULATOR_VERSION=11080 make it pose as another card and driver.
#include "emulator/driver.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's
struct CUgraph_st {
  std::vector<CUgraphNode_st> nodes;
  bool invalidated = false;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  mortar::emulator::Track track;
  std::unique_ptr<CUgraph_st> capture;
};
// NOLINTEND(readability-identifier-naming)

namespace {

using namespace mortar::emulator;

thread_local int contexts = 0;
thread_local CUstream capturing = nullptr;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

bool is_default(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

CUresult end_capture_badly(CUstream stream) {
  stream->capture->invalidated = true;
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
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

bool is_capturing(CUstream stream) { return !is_default(stream) && stream->capture != nullptr; }

Track track_of(CUstream stream) {
  thread_local const Track of_thread = new_track(true);
  if (stream == CU_STREAM_PER_THREAD) return of_thread;
  return is_default(stream) ? kLegacyTrack : stream->track;
}

CUresult enqueue(CUstream stream, CUgraphNode_st node) {
  if (contexts == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (is_capturing(stream)) {
    if (stream->capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    stream->capture->nodes.push_back(std::move(node));
    return CUDA_SUCCESS;
  }
  // The legacy stream would have to wait for work that is only being recorded.
  if (track_of(stream) == kLegacyTrack && capturing != nullptr && capturing->track.blocks) {
    return end_capture_badly(capturing);
  }
  defer(track_of(stream), std::move(node.run));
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
  static int primary = 0;
  return give(context, reinterpret_cast<CUcontext>(&primary));
}

CUresult cuCtxPushCurrent(CUcontext) { return give(&contexts, contexts + 1); }
CUresult cuCtxPopCurrent(CUcontext*) {
  return contexts > 0 ? give(&contexts, contexts - 1) : CUDA_ERROR_INVALID_CONTEXT;
}

// ---- Streams and graphs

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return give(stream, new CUstream_st{new_track((flags & CU_STREAM_NON_BLOCKING) == 0)});
}

CUresult cuStreamDestroy(CUstream stream) {
  delete stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  if (is_capturing(stream)) return end_capture_badly(stream);
  if (const CUresult result = outside_capture()) return result;
  finish(track_of(stream));
  return CUDA_SUCCESS;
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
  const auto work = [nodes = ready->nodes] {
    for (const CUgraphNode_st& node : nodes) node.run();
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
