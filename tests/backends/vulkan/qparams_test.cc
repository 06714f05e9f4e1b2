// Per-row scales and zero points, between buffers and images, have the reference's bits.
#include <cmath>
#include <list>

#include "../gpu/expect_error.h"
#include "core/grid.h"
#include "embedded.h"
#include "gpu.h"
#include "image.h"
#include "problems/executorch_figures.h"

namespace mortar::tools {
namespace {

using Args = vulkan::ChooseQParamsArgs;

struct Case {
  int64_t rows;
  int64_t width;
  int64_t height;  // of the input image
  std::optional<int32_t> quant_min;
  std::optional<int32_t> quant_max;
};

constexpr Case kCases[] = {
    {8, 64, 8},        {1, 1, 1},           {7, 5, 3}, {30, 67, 4, -8, 7}, {13, 1022, 2, 0, 255},
    {5, 130, 7, -127}, {263, 3, 50, {}, 15}};

// Rows take turns: centred, above zero, below zero, tiny, all zero, lopsided, and with a NaN.
Array draw_rows(Random& random, DType dtype, const Case& given) {
  return Array::generate(dtype, {given.rows, given.width}, [&](int64_t i) {
    const double value = random.bell();
    const double spoilt = (i + 1) % given.width == 0 ? std::nan("") : value;
    const double kinds[] = {value, value + 4, value - 4, value * 1e-4, 0, 9 * value + 15, spoilt};
    return kinds[i / given.width % std::ssize(kinds)];
  });
}

// The image is larger than the rows need. What lies outside them would spoil any scale.
Array packed(const Array& x, int64_t height) {
  const int64_t rows = x.shape[0];
  const int64_t padded = 4 * (core::divide_up(x.width(), 4) + 1);
  return Array::generate(
      x.type(), {core::divide_up(rows, height) + 1, height, padded}, [&](int64_t i) {
        const int64_t row = i / padded;
        const int64_t column = i % padded;
        return row < rows && column < x.width() ? x[row * x.width() + column] : 6e4;
      });
}

// Room for the rows and at least a texel more, along all three axes.
Array output_texels(int64_t rows) { return {DType::f32, {rows / 24 + 2, 2, 12}}; }

Array as_texels(const Array& values) {
  Array texels = output_texels(values.count());
  for (int64_t i = 0; i < 4 * core::divide_up(values.count(), 4); ++i) {
    texels.set(i, i < values.count() ? values[i] : 0);
  }
  return texels;
}

class QParams : public NeedsGpu {
 protected:
  void check(bool from_image, bool to_images) {
    Embedded on;
    for (const DType dtype : {DType::f32, DType::f16}) {
      for (const Case& given : kCases) {
        const Array x = draw_rows(random, dtype, given);
        SCOPED_TRACE(x.describe());
        check(on, x, given, from_image, to_images, &given == kCases);
      }
    }
    EXPECT_GT(negative_zero_points_, 0);
  }

 private:
  void check(Embedded& on, const Array& x, const Case& given, bool from_image, bool to_images,
             bool prepare) {
    const auto column = [&] { return Array(DType::f32, {given.rows, 1}); };
    const Arrays want = {column(), column()};
    const Quant quant{given.quant_max > 127 ? DType::uint8 : DType::int8, Scheme::executorch,
                      given.quant_min, given.quant_max};
    choose_qparams(reference, {.x = x, .quant = quant, .scale = want[0], .zero_point = want[1]});
    for (int64_t i = 0; i < given.rows; ++i) negative_zero_points_ += want[1][i] < 0 ? 1 : 0;

    const Image x_image(on.device, packed(x, given.height), VK_IMAGE_USAGE_SAMPLED_BIT);
    const Image scale(on.device, output_texels(given.rows), VK_IMAGE_USAGE_STORAGE_BIT);
    const Image zero_point(on.device, output_texels(given.rows), VK_IMAGE_USAGE_STORAGE_BIT);
    const Arrays got = {column(), column()};
    Args args = from_image ? Args{{}, x_image.get(), given.rows, given.width} : Args{on.of(x)};
    args.quant_min = given.quant_min;
    args.quant_max = given.quant_max;
    if (to_images) {
      args.scale_image = scale.get();
      args.zero_point_image = zero_point.get();
    } else {
      args.scale = Tensor(on.of(got[0]));
      args.zero_point = Tensor(on.of(got[1]));
    }
    // The first case's pipelines serve all shapes and bounds.
    if (prepare) vulkan::choose_qparams(on.context, args, {.prepare = true});
    on.submit([&](const Launch& launch) { vulkan::choose_qparams(on.context, args, launch); });

    if (to_images) {
      expect_same_bits({scale.download(), zero_point.download()},
                       {as_texels(want[0]), as_texels(want[1])}, x.describe());
    } else {
      on.download(got);
      expect_same_bits(got, want, x.describe());
    }
  }

  int64_t negative_zero_points_ = 0;
};

TEST_F(QParams, BufferToBuffers) { check(false, false); }
TEST_F(QParams, BufferToImages) { check(false, true); }
TEST_F(QParams, ImageToBuffers) { check(true, false); }
TEST_F(QParams, ImageToImages) { check(true, true); }

TEST_F(QParams, TheFiguresOfExecuTorchsShader) {
  Embedded on;
  std::list<Image> images;  // lavapipe still looks at the last dispatch's image in the next
  for (const ShaderFigures& want : executorch_figures()) {
    const Image& x = images.emplace_back(on.device, packed(want.x, 5), VK_IMAGE_USAGE_SAMPLED_BIT);
    for (Args args : {Args{on.of(want.x)}, Args{{}, x.get(), want.x.shape[0], want.x.width()}}) {
      const Arrays got = {{DType::f32, want.scale.sizes()}, {DType::f32, want.scale.sizes()}};
      args.quant_min = want.quant_min;
      args.quant_max = want.quant_max;
      args.eps = want.eps;
      args.scale = Tensor(on.of(got[0]));
      args.zero_point = Tensor(on.of(got[1]));
      vulkan::choose_qparams(on.context, args, {.prepare = true});
      on.submit([&](const Launch& launch) { vulkan::choose_qparams(on.context, args, launch); });
      on.download(got);
      expect_same_bits(got, {want.scale, want.zero_point}, "the shader's rows");
    }
  }
}

TEST_F(QParams, Refusals) {
  Embedded on;
  const Image x(on.device, Array(DType::f32, {2, 3, 8}), VK_IMAGE_USAGE_SAMPLED_BIT);
  const Image scale(on.device, Array(DType::f32, {1, 1, 8}), VK_IMAGE_USAGE_STORAGE_BIT);
  const Image zero_point(on.device, Array(DType::f32, {1, 1, 8}), VK_IMAGE_USAGE_STORAGE_BIT);
  const Tensor rows = on.of(Array(DType::f32, {6, 8}));
  const Tensor column = on.of(Array(DType::f32, {6, 1}));
  const Args good{.x_image = x.get(),
                  .rows = 6,
                  .width = 8,
                  .scale_image = scale.get(),
                  .zero_point_image = zero_point.get()};
  vulkan::choose_qparams(on.context, good, {.prepare = true});
  const auto refuses = [&](Status status, const char* cause, const auto& spoil) {
    Args args = good;
    spoil(args);
    on.submit([&](const Launch& launch) {
      expect_error(status, cause, [&] { vulkan::choose_qparams(on.context, args, launch); });
    });
  };
  refuses(Status::unsupported_dtype, "zero_point_image",
          [](Args& args) { args.zero_point_image.format = VK_FORMAT_R32G32B32A32_SINT; });
  refuses(Status::unsupported_dtype, "scale_image",
          [](Args& args) { args.scale_image.format = VK_FORMAT_R16G16B16A16_SFLOAT; });
  refuses(Status::unsupported_dtype, "x_image",
          [](Args& args) { args.x_image.format = VK_FORMAT_R8G8B8A8_UNORM; });
  refuses(Status::invalid_shape, "x_image", [](Args& args) { args.rows = 7; });
  refuses(Status::invalid_shape, "x_image", [](Args& args) { args.width = 9; });
  refuses(Status::invalid_shape, "scale_image", [](Args& args) { args.scale_image.extent[0] = 1; });
  refuses(Status::invalid_argument, "x_image", [&](Args& args) { args.x = rows; });
  refuses(Status::invalid_argument, "zero_point must be given", [&](Args& args) {
    args.scale_image = {};
    args.scale = column;
  });
  refuses(Status::out_of_range, "quant_min", [](Args& args) { args.quant_min = 127; });
  EXPECT_EQ(spy.dispatches, 0);
}

}  // namespace
}  // namespace mortar::tools
