// What Mortar asks of a device: its float controls, and its types of memory.
#include "../gpu/expect_error.h"
#include "embedded.h"
#include "gpu.h"

namespace mortar::tools {
namespace {

using Device = NeedsGpu;
using Numbers = std::vector<uint32_t>;

// Those of the last shader that take a width of 32 bits.
std::set<uint32_t> float_modes() {
  constexpr uint32_t kExecutionModeOfFourWords = 4 << 16 | 16;
  std::set<uint32_t> modes;
  for (size_t i = 5; i < spy.shader.size(); i += spy.shader[i] >> 16) {
    if (spy.shader[i] == kExecutionModeOfFourWords && spy.shader[i + 3] == 32)
      modes.insert(spy.shader[i + 2]);
  }
  return modes;
}

TEST_F(Device, ShadersAskForTheFloatControlsThatItOffers) {
  VkPhysicalDeviceFloatControlsProperties offered{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES};
  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &offered};
  vkGetPhysicalDeviceProperties2(instance().physical_device, &all);
  if (offered.shaderSignedZeroInfNanPreserveFloat32 == 0) GTEST_SKIP() << "it offers none";
  const host::Device device(instance(), nullptr, {VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME});
  const Array x = Array::of(DType::f32, {1, 1, 1, 4}, {1, HUGE_VAL, -0.0, std::nan("")});
  const Problem sum = add_problem(x, x.copy());

  for (const auto& [enabled, lacks_nan] : {std::pair(true, false), {true, true}, {false, false}}) {
    Embedded on({.spy = {.lacks_nan = lacks_nan}, .device = &device, .float_controls = enabled});
    const Arrays got = on.solve(sum);
    const vulkan::FloatControls has = vulkan::float_controls(on.context);
    EXPECT_EQ(has.keeps_nan, enabled && !lacks_nan);
    EXPECT_EQ(has.keeps_subnormals, enabled && offered.shaderDenormPreserveFloat32 != 0);
    EXPECT_EQ(has.rounds_to_even, enabled && offered.shaderRoundingModeRTEFloat32 != 0);
    std::set<uint32_t> modes;
    if (has.keeps_subnormals) modes.insert(4459);  // DenormPreserve
    if (has.keeps_nan) modes.insert(4461);         // SignedZeroInfNanPreserve
    if (has.rounds_to_even) modes.insert(4462);    // RoundingModeRTE
    EXPECT_EQ(float_modes(), modes);
    if (has.keeps_nan) expect_same_bits(got, sum.solve(reference), "the sum");
  }
  expect_error(Status::invalid_argument, "", [&] { vulkan::float_controls(reference); });
}

// A context allocates words that the host reads, and then a stream the strides that shaders read.
TEST_F(Device, MemoryIsOfTheBestTypeThatHasRoom) {
  constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkMemoryPropertyFlags kMappable =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const auto tried = [](uint32_t full_types) {
    const Numbers discrete = {kLocal, kMappable, kMappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
                              kMappable | kLocal};
    const Embedded on({.spy = {.memory_types = discrete, .full_types = full_types}});
    return spy.types_tried;
  };
  EXPECT_EQ(tried(0), (Numbers{2, 3}));
  EXPECT_EQ(tried(0b1100), (Numbers{2, 1, 3, 1}));
  expect_error(Status::out_of_memory, "no Vulkan memory", [&] { tried(0b1110); });
}

}  // namespace
}  // namespace mortar::tools
