#include "api/host_mirror.h"

#include <bit>

#include "mortar/device.h"

namespace mortar::api {
namespace {

constexpr uintptr_t kMirroredAlignment = 256;

}  // namespace

HostMirror::~HostMirror() {
  for (const Region& region : std::span(regions_).first(count_)) {
    if (region.memory != nullptr) gpu_.release(region.memory);
  }
}

bool HostMirror::upload() {
  std::array<Region, ops::kMaxOperands> all;
  const std::span spans = std::span(all).first(check_.operands().size());
  std::ranges::transform(check_.operands(), spans.begin(), [](const ops::Footprint& operand) {
    return Region{operand.begin, operand.end, nullptr};
  });
  std::ranges::sort(spans, {}, &Region::begin);
  for (const Region& span : spans) {
    if (count_ == 0 || span.begin >= regions_[count_ - 1].end) regions_[count_++] = span;
    regions_[count_ - 1].end = std::max(regions_[count_ - 1].end, span.end);
  }
  return std::ranges::all_of(std::span(regions_).first(count_), [&](Region& region) {
    const size_t bytes = region.end - region.begin;
    return check_.went_well(
               gpu_.allocate(region.begin % kMirroredAlignment + bytes, region.memory)) &&
           copy(MORTAR_COPY_TO_DEVICE, std::bit_cast<void*>(region.begin), on_device(region.begin),
                bytes);
  });
}

bool HostMirror::download() {
  return std::ranges::all_of(check_.operands(), [&](const ops::Footprint& operand) {
    return !operand.written ||
           copy(MORTAR_COPY_TO_HOST, on_device(operand.begin), std::bit_cast<void*>(operand.begin),
                operand.end - operand.begin);
  });
}

void HostMirror::relocate(std::byte*& address) const {
  address = on_device(reinterpret_cast<uintptr_t>(address));
}

// Null for the address of an empty tensor.
std::byte* HostMirror::on_device(uintptr_t address) const {
  for (const Region& region : std::span(regions_).first(count_)) {
    if (address < region.begin || address >= region.end) continue;
    return region.memory + region.begin % kMirroredAlignment + (address - region.begin);
  }
  return nullptr;
}

bool HostMirror::copy(int32_t direction, const void* from, void* to, size_t bytes) {
  return check_.went_well(gpu_.copy(direction, from, to, bytes, stream_));
}

}  // namespace mortar::api
