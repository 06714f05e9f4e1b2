#include "backends/vulkan/gpu.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>
#include <vector>

namespace mortar::vulkan {
namespace {

constexpr const char* kNoDevice = "no Vulkan device";
constexpr VkInstanceCreateFlags kEnumeratePortability = 1;  // older headers have no name for it

// volk keeps an instance's functions in globals. They are loaded and used under this lock.
std::mutex globals;

void load_loader() {
  if (volkInitialize() != VK_SUCCESS)
    fail(Status::unsupported, kNoDevice, "the loader, libvulkan, did not load");
}

bool is_allowed(const char* feature) {
  const char* barred = std::getenv("MORTAR_VULKAN_WITHOUT");  // NOLINT(concurrency-mt-unsafe)
  return barred == nullptr || std::strstr(barred, feature) == nullptr;
}

template <class Item, class List>
std::vector<Item> listed(const List& list) {
  uint32_t count = 0;
  list(&count, nullptr);
  std::vector<Item> items(count);
  list(&count, items.data());
  items.resize(count);
  return items;
}

template <class Enumerate>
bool lists(std::string_view extension, const Enumerate& enumerate) {
  const auto extensions = listed<VkExtensionProperties>(
      [&](uint32_t* count, VkExtensionProperties* all) { must(enumerate(count, all), kNoDevice); });
  return std::ranges::any_of(extensions,
                             [&](const auto& each) { return each.extensionName == extension; });
}

Gpu describe(VkPhysicalDevice card) {
  [[maybe_unused]] static const int watches =
      pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  VkPhysicalDeviceMaintenance3Properties sizes{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES};
  VkPhysicalDeviceSubgroupProperties subgroups{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES, &sizes};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &subgroups};
  vkGetPhysicalDeviceProperties2(card, &all);
  Gpu gpu{.properties = all.properties, .max_allocation = sizes.maxMemoryAllocationSize};
  vkGetPhysicalDeviceMemoryProperties(card, &gpu.memory);
  gpu.subgroups = (subgroups.supportedOperations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT) != 0 &&
                  (subgroups.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0 &&
                  is_allowed("subgroups");
  gpu.maps =
      gpu.properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU && is_allowed("mapping");
  return gpu;
}

bool suffices(const VkPhysicalDeviceProperties& properties) {
  return properties.apiVersion >= VK_API_VERSION_1_1 &&
         properties.limits.maxPerStageDescriptorStorageBuffers >= 15;
}

constexpr const char* kNeeds = "Mortar needs Vulkan 1.1, with 15 storage buffers in a shader";

int rank_of(VkPhysicalDevice card) {
  const VkPhysicalDeviceType type = describe(card).properties.deviceType;
  if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return 0;
  return type == VK_PHYSICAL_DEVICE_TYPE_CPU ? 2 : 1;
}

struct Instance {
  VkInstance handle = VK_NULL_HANDLE;
  std::vector<VkPhysicalDevice> cards;
  core::Outcome state;

  void open() {
    load_loader();
    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                        .pEngineName = "Mortar",
                                        .apiVersion = VK_API_VERSION_1_1};
    // Without it, the loader hides the drivers that sit on another API, such as MoltenVK.
    const char* portability = "VK_KHR_portability_enumeration";
    const bool is_offered = lists(portability, [](uint32_t* count, VkExtensionProperties* all) {
      return vkEnumerateInstanceExtensionProperties(nullptr, count, all);
    });
    const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                    .flags = is_offered ? kEnumeratePortability : 0,
                                    .pApplicationInfo = &application,
                                    .enabledExtensionCount = is_offered ? 1U : 0U,
                                    .ppEnabledExtensionNames = &portability};
    must(vkCreateInstance(&info, nullptr, &handle), kNoDevice);
    volkLoadInstanceOnly(handle);
    cards = listed<VkPhysicalDevice>([&](uint32_t* count, VkPhysicalDevice* all) {
      if (vkEnumeratePhysicalDevices(handle, count, all) < 0) *count = 0;
    });
    if (cards.empty()) fail(Status::unsupported, kNoDevice, "the drivers list none");
    std::erase_if(cards,
                  [](VkPhysicalDevice card) { return !suffices(describe(card).properties); });
    if (cards.empty()) fail(Status::unsupported, kNoDevice, kNeeds);
    std::ranges::stable_sort(cards, {}, rank_of);
  }
};

// It is never destroyed, since drivers may be gone before static objects are.
const Instance& own_instance() {
  static const Instance* const instance = [] {
    auto* made = new Instance;
    made->state = outcome_of([&] { made->open(); });
    return made;
  }();
  return *instance;
}

void choose_queue(VkPhysicalDevice card, Gpu& gpu) {
  const auto families =
      listed<VkQueueFamilyProperties>([&](uint32_t* count, VkQueueFamilyProperties* all) {
        vkGetPhysicalDeviceQueueFamilyProperties(card, count, all);
      });
  const auto found = std::ranges::find_if(
      families, [](const auto& family) { return (family.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0; });
  if (found == families.end())
    fail(Status::unsupported, kNoDevice, "it has no queue that computes");
  gpu.queue_family = static_cast<uint32_t>(found - families.begin());
  gpu.timestamp_bits = found->timestampValidBits;
}

bool has_extension(VkPhysicalDevice card, std::string_view name) {
  return lists(name, [&](uint32_t* count, VkExtensionProperties* all) {
    return vkEnumerateDeviceExtensionProperties(card, nullptr, count, all);
  });
}

int32_t float_controls_of(VkPhysicalDevice card) {
  VkPhysicalDeviceFloatControlsProperties offered{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &offered};
  if (is_allowed("float_controls")) vkGetPhysicalDeviceProperties2(card, &all);
  return (offered.shaderSignedZeroInfNanPreserveFloat32 != 0 ? MORTAR_VULKAN_KEEPS_NAN : 0) |
         (offered.shaderDenormPreserveFloat32 != 0 ? MORTAR_VULKAN_KEEPS_SUBNORMALS : 0) |
         (offered.shaderRoundingModeRTEFloat32 != 0 ? MORTAR_VULKAN_ROUNDS_TO_EVEN : 0);
}

void create_device(VkPhysicalDevice card, Gpu& gpu) {
  VkPhysicalDevice8BitStorageFeatures bytes{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_8BIT_STORAGE_FEATURES};
  VkPhysicalDevice16BitStorageFeatures halves{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES, &bytes};
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &halves};
  if (has_extension(card, VK_KHR_8BIT_STORAGE_EXTENSION_NAME) && is_allowed("small_storage"))
    vkGetPhysicalDeviceFeatures2(card, &features);
  gpu.small_storage = bytes.storageBuffer8BitAccess != 0 && halves.storageBuffer16BitAccess != 0;
  if (has_extension(card, VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME))
    gpu.float_controls = float_controls_of(card);

  std::vector<const char*> extensions;
  if (gpu.small_storage) extensions.push_back(VK_KHR_8BIT_STORAGE_EXTENSION_NAME);
  if (gpu.float_controls != 0) extensions.push_back(VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME);
  const char* subset = "VK_KHR_portability_subset";  // a device that has it must be made with it
  if (has_extension(card, subset)) extensions.push_back(subset);

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = gpu.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = gpu.small_storage ? &halves : nullptr,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  must(vkCreateDevice(card, &info, nullptr, &gpu.device), "the Vulkan device did not open");
}

}  // namespace

int count_gpus() {
  const std::lock_guard lock(globals);
  return static_cast<int>(own_instance().cards.size());
}

std::shared_ptr<const Gpu> make_gpu(int ordinal) {
  const std::lock_guard lock(globals);
  const Instance& instance = own_instance();
  if (!instance.state) fail(Status::unsupported, instance.state.what, instance.state.why);
  load_loader();
  volkLoadInstanceOnly(instance.handle);
  const auto destroy = [](Gpu* gpu) {
    if (gpu->queue != VK_NULL_HANDLE) gpu->vk.vkDestroyDevice(gpu->device, nullptr);
    delete gpu;
  };
  const std::shared_ptr<Gpu> gpu(new Gpu(describe(instance.cards[ordinal])), destroy);
  choose_queue(instance.cards[ordinal], *gpu);
  create_device(instance.cards[ordinal], *gpu);
  volkLoadDeviceTable(&gpu->vk, gpu->device);
  gpu->vk.vkGetDeviceQueue(gpu->device, gpu->queue_family, 0, &gpu->queue);
  return gpu;
}

std::shared_ptr<const Gpu> borrow_gpu(const mortar_vulkan_options& options) {
  const std::lock_guard lock(globals);
  if (options.get_instance_proc_addr != nullptr) {
    volkInitializeCustom(options.get_instance_proc_addr);
  } else {
    load_loader();
  }
  volkLoadInstanceOnly(options.instance);
  if (vkGetPhysicalDeviceProperties2 == nullptr) fail(Status::unsupported, "instance", kNeeds);
  const auto gpu = std::make_shared<Gpu>(describe(options.physical_device));
  if (!suffices(gpu->properties)) fail(Status::unsupported, "physical_device", kNeeds);
  gpu->device = options.device;
  gpu->pipeline_cache = options.pipeline_cache;
  gpu->small_storage = options.small_storage != 0 && is_allowed("small_storage");
  if (options.float_controls != 0) gpu->float_controls = float_controls_of(options.physical_device);
  volkLoadDeviceTable(&gpu->vk, gpu->device);
  return gpu;
}

}  // namespace mortar::vulkan
