// Each fault is planted in a host's calls. The emulator must pass the calls without the fault, and
// catch it with. A real card might let any of them by, so these run on the emulator alone.
#include "../gpu/expect_error.h"
#include "gpu.h"

namespace mortar::tools {
namespace {

class Planted : public OnGpu {
 protected:
  static constexpr size_t kBytes = 8 * sizeof(float);

  // Eight of them, in device memory that lasts as long as the test.
  float* filled(float value) {
    const std::vector values(8, value);
    void* made = memory_.emplace_back(allocate(gpu, kBytes)).get();
    copy(gpu, {Direction::to_device, values.data(), made, kBytes});
    return static_cast<float*>(made);
  }

  // A width of 8 takes an aligned kernel, and one of 7 a strided one.
  void twice(float* x, float* out, void* stream = nullptr, int64_t width = 8) const {
    const Tensor given(x, DType::f32, {width});
    add(gpu, {given, given, Tensor(out, DType::f32, {width})}, {.stream = stream});
  }

  float fetch(const float* from, void* stream = nullptr) const {
    float value = 0;
    copy(gpu, {Direction::to_host, from, &value, sizeof(value)}, {.stream = stream});
    return value;
  }

  alignas(16) float on_host[8] = {};

 private:
  std::vector<std::shared_ptr<std::byte>> memory_;
};

using PlantedDeathTest = Planted;

TEST_F(PlantedDeathTest, AHostPointerInAKernel) {
  float* const x = filled(1);
  for (const int64_t width : {8, 7}) {
    const auto run = [&](float* from, float* to) {
      twice(from, to, nullptr, width);
      synchronize(gpu);
    };
    float* const y = filled(0);
    run(x, y);
    EXPECT_EQ(fetch(y), 2);
    EXPECT_DEATH(run(on_host, y), "a kernel was given .* not device memory");
    EXPECT_DEATH(run(x, on_host), "a kernel was given .* not device memory");
  }
}

TEST_F(PlantedDeathTest, AHostTouchOfDeviceMemory) {
  float* const x = filled(1);
  EXPECT_EQ(fetch(x), 1);
  volatile float* const touched = x;
  EXPECT_DEATH(on_host[0] = *touched, "");
  EXPECT_DEATH(*touched = 2, "");
}

TEST_F(Planted, AWrongAddressInACopy) {
  float* const x = filled(1);
  float* const y = filled(0);
  copy(gpu, {Direction::on_device, x, y, kBytes});
  EXPECT_EQ(fetch(y), 1);
  for (const CopyArgs& wrong : {CopyArgs{Direction::on_device, on_host, y, kBytes},
                                {Direction::on_device, x, on_host, kBytes},
                                {Direction::to_device, on_host, on_host + 4, 4},
                                {Direction::to_device, x, y, kBytes},
                                {Direction::to_host, on_host, on_host + 4, 4},
                                {Direction::to_host, x, y, kBytes},
                                {Direction::to_host, x + 1, on_host, kBytes}}) {
    expect_error(Status::device_error, "the copy failed", [&] { copy(gpu, wrong); });
  }
}

TEST_F(Planted, AMissingWait) {
  float* const x = filled(1);
  const Stream apart;
  twice(x, x, apart.get());
  EXPECT_EQ(fetch(x), 1);
  synchronize(gpu, apart.launch());
  EXPECT_EQ(fetch(x), 2);

  twice(x, x);
  EXPECT_EQ(fetch(x, apart.get()), 2);
  EXPECT_EQ(fetch(x), 4);
}

TEST_F(Planted, AMissingWaitBetweenBlockingStreams) {
  float* const x = filled(1);
  float* const y = filled(1);
  const std::shared_ptr<void> one = create_stream(gpu);
  const std::shared_ptr<void> other = create_stream(gpu);
  twice(x, x, one.get());
  EXPECT_EQ(fetch(x, other.get()), 1);
  twice(y, y);  // the legacy stream waits for one, and the other for it
  EXPECT_EQ(fetch(x, other.get()), 2);
}

TEST_F(Planted, AMissingWaitForAGraph) {
  float* const x = filled(1);
  const Stream apart;
  const Graph graph(apart, [&](const Launch& launch) { twice(x, x, launch.stream); });
  graph.launch();
  EXPECT_EQ(fetch(x), 1);
  EXPECT_EQ(fetch(x, apart.get()), 2);
}

TEST_F(Planted, AMissingWaitThatFreeingHides) {
  float* const x = filled(1);
  twice(x, x, Stream().get());
  auto other = allocate(gpu, 1);
  EXPECT_EQ(fetch(x), 1);
  other.reset();
  EXPECT_EQ(fetch(x), 2);
}

TEST_F(Planted, AMissingWaitForACopy) {
  float* const x = filled(1);
  const auto address = reinterpret_cast<CUdeviceptr>(x);
  const Stream apart;
  const InContext current;
  void* pinned = nullptr;
  must(DRIVER(cuMemHostAlloc)(&pinned, sizeof(float), 0));
  float& late = *static_cast<float*>(pinned) = 0;
  float pageable = 5;
  must(DRIVER(cuMemcpyHtoDAsync)(address, &pageable, sizeof(float), apart.get()));
  pageable = 0;
  must(DRIVER(cuMemcpyDtoHAsync)(pinned, address, sizeof(float), apart.get()));
  EXPECT_EQ(fetch(x), 1);
  EXPECT_EQ(late, 0);
  must(DRIVER(cuMemcpyDtoHAsync)(&pageable, address, sizeof(float), apart.get()));
  EXPECT_EQ(late, 5);
  EXPECT_EQ(pageable, 5);
}

TEST_F(Planted, TheLegacyStreamDuringTheCaptureOfABlockingOne) {
  float* const x = filled(1);
  const auto capture = [&](unsigned flags) {
    const Graph graph(Stream(flags), [&](const Launch&) { twice(x, x); });
  };
  capture(CU_STREAM_NON_BLOCKING);
  expect_error(Status::device_error, "during capture", [&] { capture(CU_STREAM_DEFAULT); });
  EXPECT_EQ(fetch(x), 2);
}

}  // namespace
}  // namespace mortar::tools
