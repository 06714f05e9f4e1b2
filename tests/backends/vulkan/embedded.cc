#include "embedded.h"

#include <cstring>

namespace mortar::tools {
namespace {

struct SmallStorage {
  VkPhysicalDevice8BitStorageFeatures bytes{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES,
      .storageBuffer8BitAccess = VK_TRUE};
  VkPhysicalDevice16BitStorageFeatures halves{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES,
      .pNext = &bytes,
      .storageBuffer16BitAccess = VK_TRUE};
};

// No other feature is enabled, so the validation layers notice a shader that needs one.
const host::Device& shared_device(bool small_storage) {
  static const auto* const kPlain = new host::Device(instance());
  if (!small_storage) return *kPlain;
  const SmallStorage features;
  static const auto* const kSmall =
      new host::Device(instance(), &features.halves, {VK_KHR_8BIT_STORAGE_EXTENSION_NAME});
  return *kSmall;
}

Context make_context(const host::Device& device, const Embedded::Options& options) {
  spy = options.spy;
  return vulkan::context({instance().handle, instance().physical_device, device.handle,
                          device.pipeline_cache, Spy::get_instance_proc_addr, options.small_storage,
                          options.float_controls});
}

}  // namespace

const host::Instance& instance() {
  // Never destroyed, since at exit the layers' own statics may already be gone.
  static const auto* const kInstance = new host::Instance;
  return *kInstance;
}

bool has_small_storage() {
  SmallStorage features;
  features.bytes.storageBuffer8BitAccess = VK_FALSE;  // a driver may not know this struct
  VkPhysicalDeviceFeatures2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &features.halves};
  vkGetPhysicalDeviceFeatures2(instance().physical_device, &all);
  return features.bytes.storageBuffer8BitAccess && features.halves.storageBuffer16BitAccess;
}

Embedded::Copy::Copy(const Embedded& owner, const Array& array)
    : host(array),
      buffer(owner.device, (array.memory().size() + 3) / 4 * 4),
      address(vulkan::import_buffer(owner.context, buffer.handle, buffer.bytes)) {
  std::memcpy(buffer.mapped, array.memory().data(), array.memory().size());
}

Embedded::Embedded(const Options& options)
    : device(options.device != nullptr ? *options.device : shared_device(options.small_storage)),
      context(make_context(device, options)) {}

Array Embedded::of(const Array& array) {
  if (array.memory().empty()) return array;
  return array.in(copies_.try_emplace(array.memory().data(), *this, array).first->second.address);
}

Problem Embedded::of(const Problem& problem) {
  Problem moved = problem;
  for (Array& input : moved.inputs) input = of(input);
  for (Array& output : moved.outputs) output = of(output);
  return moved;
}

void Embedded::download(const Arrays& arrays) const {
  for (const Array& array : arrays) {
    const std::span memory = array.memory();
    if (memory.empty()) continue;
    std::memcpy(memory.data(), copies_.at(memory.data()).buffer.mapped, memory.size());
  }
}

void Embedded::submit(const Work& work) {
  Launch launch;
  device.submit([&](VkCommandBuffer commands) {
    launch = stream_.begin(commands);
    work(launch);
  });
  synchronize(context, launch);
}

void Embedded::run(const Problem& problem) {
  const Problem moved = of(problem);
  const Work work = [&](const Launch& launch) { moved.run(context, launch); };
  try {
    submit(work);
  } catch (const Error& error) {
    if (std::strstr(error.what(), "prepare") == nullptr) throw;
    work({.prepare = true});
    submit(work);
  }
  download(problem.outputs);
}

Arrays Embedded::solve(const Problem& problem) {
  const Problem fresh = problem.with_fresh_outputs();
  run(fresh);
  return fresh.outputs;
}

}  // namespace mortar::tools
