// What the driver refuses is a status.
#include "../gpu/expect_error.h"
#include "gpu.h"

namespace mortar::tools {
namespace {

using Errors = OnGpu;

TEST_F(Errors, AFailedLaunchIsAStatus) {
  Mirror mirror(gpu);
  const Array x = bell_array(random, DType::f16, {1, 3, 1, 64});
  const Problem problem = mirror.of(norm_problem(random, x, {}));
  expect_error(Status::device_error, "rms_norm: norm_f16: ", [&] {
    const Graph spoilt(Stream(), [&](const Launch& launch) {
      expect_error(Status::device_error, "the stream failed: ", [&] { synchronize(gpu, launch); });
      problem.run(gpu, launch);
    });
  });
}

TEST_F(Errors, NoMemoryIsAStatus) {
  expect_error(Status::out_of_memory, "no device memory", [&] { allocate(gpu, size_t{1} << 50); });
}

TEST_F(Errors, ACardThatIsNotThere) {
  expect_error(Status::unsupported, "cuda", [] { const Context none({.device = "cuda:999"}); });
}

TEST_F(OnGpu, AStreamIsMadeThatCanBeCaptured) {
  EXPECT_EQ(create_stream(reference), nullptr);
  const std::shared_ptr<void> stream = create_stream(gpu);
  const InContext current;
  CUgraph graph = nullptr;
  auto* const handle = static_cast<CUstream>(stream.get());
  ASSERT_EQ(DRIVER(cuStreamBeginCapture)(handle, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  must(DRIVER(cuStreamEndCapture)(handle, &graph));
  must(DRIVER(cuGraphDestroy)(graph));
  expect_error(Status::invalid_argument, "context must be given", [] {
    void* made = nullptr;
    detail::call(mortar_stream_create, nullptr, &made);
  });
}

}  // namespace
}  // namespace mortar::tools
