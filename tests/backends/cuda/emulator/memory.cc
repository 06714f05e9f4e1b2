// The emulated card's memory. A block comes from malloc with no padding, so ASan sees the first
// byte too many. Its device address has high bits set that make any access from the host a crash.
#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "emulator/driver.h"

using namespace mortar::emulator;

namespace {

using Block = std::span<std::byte>;

constexpr size_t kMemoryBytes = size_t{16} << 30;
constexpr size_t kSoiledBytes = size_t{64} << 20;   // new memory holds NaNs up to here
constexpr CUdeviceptr kDeviceBits = 0xD1ULL << 48;  // an Arm CPU would ignore the top byte

std::mutex mutex;
// By the address that the caller has, which for pinned host memory is the block's own.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it must outlive other static objects
auto& blocks = *new std::map<CUdeviceptr, Block>;
size_t allocated = 0;

// Those that the running kernel's parameters point into. One kernel runs at a time.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): likewise
auto& granted = *new std::vector<Block>;

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
std::byte* behind(CUdeviceptr address) { return std::bit_cast<std::byte*>(address & ~kDeviceBits); }
bool is_on_device(const void* pointer) { return (address_of(pointer) & kDeviceBits) != 0; }

// The caller holds the mutex.
std::optional<Block> find_block(CUdeviceptr address, size_t bytes) {
  const auto after = blocks.upper_bound(address);
  if (after == blocks.begin()) return {};
  const auto& [start, block] = *std::prev(after);
  if (bytes > block.size() || address - start > block.size() - bytes) return {};
  return block;
}

bool card_reaches(CUdeviceptr address, size_t bytes) {
  const std::lock_guard lock(mutex);
  return find_block(address, bytes).has_value();
}

// A graph holds only the address, whatever kind of memory is there.
bool is_staged(const void* on_host, size_t bytes, CUstream stream) {
  return !card_reaches(address_of(on_host), bytes) && !is_capturing(stream);
}

CUresult allocate(CUdeviceptr* address, size_t bytes, CUdeviceptr high_bits) {
  if (const CUresult result = outside_capture()) return result;
  const std::lock_guard lock(mutex);
  void* memory = nullptr;
  if (bytes > kMemoryBytes - allocated || posix_memalign(&memory, 256, bytes) != 0) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  std::memset(memory, 0xFF, std::min(bytes, kSoiledBytes));
  *address = address_of(memory) | high_bits;
  blocks[*address] = {static_cast<std::byte*>(memory), bytes};
  allocated += bytes;
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, size_t bytes, CUstream stream) {
  return enqueue(stream, {CU_GRAPH_NODE_TYPE_MEMCPY, [=] { std::memcpy(to, from, bytes); }});
}

}  // namespace

// Padding may hold any address, so a word that is not the card's is no fault yet.
std::vector<std::byte> mortar::emulator::grant(std::vector<std::byte> params) {
  const std::lock_guard lock(mutex);
  granted.clear();
  for (size_t at = 0; at + sizeof(CUdeviceptr) <= params.size(); at += sizeof(CUdeviceptr)) {
    CUdeviceptr word = 0;
    std::memcpy(&word, &params[at], sizeof(word));
    const std::optional<Block> block = find_block(word, 0);
    if (!block) continue;
    granted.push_back(*block);
    word = address_of(behind(word));
    std::memcpy(&params[at], &word, sizeof(word));
  }
  return params;
}

namespace mortar::cuda {

// The kernels call this where they use an operand's address. An empty operand has none.
[[gnu::visibility("default")]] std::byte* on_device(std::byte* data) {
  const auto holds = [&](Block block) {
    return address_of(data) - address_of(block.data()) <= block.size();
  };
  if (data == nullptr || std::ranges::any_of(granted, holds)) return data;
  std::fprintf(stderr, "emulated CUDA: a kernel was given %p, which is not device memory\n",
               static_cast<void*>(data));
  std::abort();
}

}  // namespace mortar::cuda

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return allocate(address, bytes, kDeviceBits);
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned) {
  CUdeviceptr address = 0;
  if (const CUresult result = allocate(&address, bytes, 0)) return result;
  return give(memory, behind(address));
}

CUresult cuMemFree(CUdeviceptr address) {
  if (const CUresult result = outside_capture()) return result;
  finish_all();
  const std::lock_guard lock(mutex);
  const auto found = blocks.extract(address);
  if (!found) return CUDA_ERROR_INVALID_VALUE;
  allocated -= found.mapped().size();
  std::free(found.mapped().data());
  return CUDA_SUCCESS;
}

// Pageable memory has been read when this returns, but the bytes need not have arrived.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  if (!card_reaches(to, bytes) || is_on_device(from)) return CUDA_ERROR_INVALID_VALUE;
  if (!is_staged(from, bytes, stream)) return copy(behind(to), from, bytes, stream);
  const auto* first = static_cast<const std::byte*>(from);
  auto arrive = [to, staged = std::vector(first, first + bytes)] {
    std::ranges::copy(staged, behind(to));
  };
  return enqueue(stream, {CU_GRAPH_NODE_TYPE_MEMCPY, std::move(arrive)});
}

// Pageable memory has been written when this returns.
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (!card_reaches(from, bytes) || is_on_device(to)) return CUDA_ERROR_INVALID_VALUE;
  if (const CUresult result = copy(to, behind(from), bytes, stream)) return result;
  if (is_staged(to, bytes, stream)) finish(track_of(stream));
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  if (!card_reaches(to, bytes) || !card_reaches(from, bytes)) return CUDA_ERROR_INVALID_VALUE;
  return copy(behind(to), behind(from), bytes, stream);
}
