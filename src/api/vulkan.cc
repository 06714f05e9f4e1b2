// The entry points of mortar/vulkan.h.
#include "api/call.h"
#include "api/create.h"
#include "backends/vulkan/backend.h"
#include "ops/lowering.h"

namespace mortar::api {
namespace {

constexpr int32_t kRgba16 = 97;  // as VkFormat numbers the float formats
constexpr int32_t kRgba32 = 109;
constexpr int64_t kMaxDispatches = 1 << 20;

using Args = mortar_vulkan_choose_qparams_args;

const vulkan::Backend* backend_of(ops::Checker& check, const mortar_context* context) {
  if (!check.given("context", context)) return nullptr;
  const auto* backend = dynamic_cast<const vulkan::Backend*>(context->backend.get());
  if (backend == nullptr) {
    check.fail(Status::invalid_argument, "context must be of a Vulkan device, got %s",
               context->device.c_str());
  }
  return backend;
}

bool embed(ops::Checker& check, const mortar_vulkan_options& options, mortar_context& context) {
  const bool opened =
      check.given("instance", options.instance) &&
      check.given("physical_device", options.physical_device) &&
      check.given("device", options.device) &&
      check.option("small_storage", options.small_storage, 1) &&
      (options.float_controls == 0 || options.float_controls == 1 ||
       check.fail(Status::invalid_argument, "float_controls must be 0 or 1, got %" PRId64,
                  options.float_controls)) &&
      check.went_well(vulkan::embed_backend(options, context.backend));
  if (!opened) return false;
  context.device = "vulkan";
  context.gpu = context.backend->gpu();
  context.pool = std::make_unique<core::Pool>(1);
  return true;
}

// A driver may take another format's bits as they are, and so spoil a negative zero point.
bool check_image(ops::Checker& check, const char* name, const mortar_vulkan_image* image,
                 bool is_input, int64_t rows, int64_t width) {
  if (!check.given(name, image) || (check.has_data() && !check.given(name, image->view)))
    return false;
  if (image->format != kRgba32 && (!is_input || image->format != kRgba16)) {
    return check.fail(Status::unsupported_dtype,
                      "%s must have the format R32G32B32A32_SFLOAT%s, got VkFormat %d", name,
                      is_input ? " or R16G16B16A16_SFLOAT" : "", image->format);
  }
  const double along = 4.0 * image->extent[0];
  const double lines = static_cast<double>(image->extent[1]) * image->extent[2];
  const bool fits = is_input
                        ? static_cast<double>(width) <= along && static_cast<double>(rows) <= lines
                        : static_cast<double>(rows) <= along * lines;
  return fits ||
         check.fail(Status::invalid_shape,
                    "%s must have room for %" PRId64 " rows of %" PRId64
                    ", got %u x %u x %u texels",
                    name, rows, width, image->extent[0], image->extent[1], image->extent[2]);
}

bool one_of(ops::Checker& check, const char* name, const void* tensor, const void* image) {
  return (tensor == nullptr) != (image == nullptr) ||
         check.fail(Status::invalid_argument, "one of %s and %s_image must be given, got %s", name,
                    name, tensor == nullptr ? "neither" : "both");
}

mortar_quant quant_of(const Args& args) {
  return {
      .size = sizeof(mortar_quant),
      .dtype = args.quant_max != nullptr && *args.quant_max > INT8_MAX ? MORTAR_UINT8 : MORTAR_INT8,
      .scheme = MORTAR_SCHEME_EXECUTORCH,
      .quant_min = args.quant_min,
      .quant_max = args.quant_max,
      .eps = args.eps,
      .scale = args.scale,
      .zero_point = args.zero_point};
}

bool check_operands(ops::Checker& check, const Args& args, ops::Shape& shape) {
  if (!one_of(check, "x", args.x, args.x_image) ||
      !one_of(check, "scale", args.scale, args.scale_image) ||
      !one_of(check, "zero_point", args.zero_point, args.zero_point_image)) {
    return false;
  }
  if (args.x != nullptr && !check.rows("x", args.x, ops::kFloats)) return false;
  shape = args.x != nullptr ? ops::Shape::of(*args.x) : ops::Shape{2, {args.rows, args.width}};
  if (args.x == nullptr && (args.rows < 0 || args.rows > INT32_MAX || args.width <= 0)) {
    return check.fail(Status::invalid_shape,
                      "rows must be from 0 to 2^31 - 1 and width positive, got %" PRId64
                      " and %" PRId64,
                      args.rows, args.width);
  }
  const ops::Shape results = shape.leading().followed_by(1);
  const int64_t rows = results.count();
  if (args.x == nullptr && !check_image(check, "x_image", args.x_image, true, rows, args.width))
    return false;
  if (args.scale != nullptr) {
    return check.output("scale", args.scale, ops::kF32, results) &&
           check.given("zero_point", args.zero_point) &&
           check.output("zero_point", args.zero_point, ops::kF32, results) && check.disjoint();
  }
  return check_image(check, "scale_image", args.scale_image, false, rows, 1) &&
         check_image(check, "zero_point_image", args.zero_point_image, false, rows, 1) &&
         (!check.has_data() || args.scale_image->view != args.zero_point_image->view ||
          check.fail(Status::overlap,
                     "scale_image and zero_point_image must differ, got one view"));
}

bool lower(ops::Checker& check, const Args& args, vulkan::ImageTask& task) {
  ops::Shape shape;
  if (!check_operands(check, args, shape) ||
      !ops::choose_format(check, quant_of(args), task.format))
    return false;
  ops::Lowering lowering(task.grid, shape, shape.rank - 1);
  lowering.bind(task.x, args.x);
  lowering.bind(task.scale, args.scale);
  lowering.bind(task.zero_point, args.zero_point);
  lowering.merge_rows();
  std::ranges::transform(
      std::array{args.x_image, args.scale_image, args.zero_point_image}, task.images,
      [](const auto* image) { return image != nullptr ? image->view : nullptr; });
  const bool has_images = args.x == nullptr || args.scale == nullptr;
  return !has_images || task.grid.rows.rank == 1 || task.grid.rows.count == 0 ||
         check.fail(Status::unsupported, "the rows of x must be evenly spaced beside images");
}

}  // namespace
}  // namespace mortar::api

using namespace mortar;

mortar_status mortar_vulkan_context_create(const mortar_vulkan_options* options,
                                           mortar_context** context, mortar_error* error) {
  return api::create("context", options, context, error, api::embed);
}

mortar_status mortar_vulkan_float_controls(const mortar_context* context, int32_t* controls,
                                           mortar_error* error) {
  ops::Checker check("float_controls", error);
  const vulkan::Backend* backend = api::backend_of(check, context);
  if (backend != nullptr && check.given("controls", controls))
    *controls = backend->float_controls();
  return check.status();
}

mortar_status mortar_vulkan_import_buffer(const mortar_context* context, VkBuffer_T* buffer,
                                          uint64_t bytes, void** address, mortar_error* error) {
  ops::Checker check("import_buffer", error);
  if (!check.given("the result's address", static_cast<void*>(address))) return check.status();
  *address = nullptr;
  const vulkan::Backend* backend = api::backend_of(check, context);
  if (backend == nullptr || !check.given("buffer", buffer)) return check.status();
  if (bytes == 0 || bytes % 4 != 0) {
    check.fail(Status::invalid_argument, "bytes must be a positive multiple of 4, got %" PRIu64,
               bytes);
  } else {
    check.went_well(backend->add_buffer(buffer, bytes, *address));
  }
  return check.status();
}

mortar_status mortar_vulkan_stream_create(const mortar_vulkan_stream_options* given,
                                          mortar_vulkan_stream** stream, mortar_error* error) {
  ops::Checker check("stream", error);
  if (!check.given("the result's address", static_cast<void*>(stream))) return check.status();
  *stream = nullptr;
  mortar_vulkan_stream_options options;
  if (!check.read("options", given, options)) return check.status();
  if (options.dispatches < 0 || options.dispatches > api::kMaxDispatches) {
    check.fail(Status::out_of_range, "dispatches must be from 0 to 2^20, got %" PRId64,
               options.dispatches);
  } else if (const vulkan::Backend* backend = api::backend_of(check, options.context)) {
    check.went_well(backend->make_stream(options.dispatches, *stream));
  }
  return check.status();
}

void mortar_vulkan_stream_destroy(mortar_vulkan_stream* stream) { vulkan::destroy(stream); }

mortar_status mortar_vulkan_stream_begin(mortar_vulkan_stream* stream, VkCommandBuffer_T* commands,
                                         mortar_error* error) {
  ops::Checker check("stream", error);
  if (check.given("stream", stream) && check.given("commands", commands))
    vulkan::begin(*stream, commands);
  return check.status();
}

mortar_status mortar_vulkan_choose_qparams(const mortar_context* context,
                                           const mortar_vulkan_choose_qparams_args* given,
                                           const mortar_launch* given_launch, mortar_error* error) {
  ops::Checker check("choose_qparams", error);
  api::Args args;
  mortar_launch launch;
  const vulkan::Backend* backend = api::backend_of(check, context);
  if (backend == nullptr || !check.read("args", given, args) ||
      !api::read_launch(check, given_launch, launch) || !api::check_part(check, launch)) {
    return check.status();
  }
  core::Stream stream{launch.stream, api::is_query(launch), launch.prepare != 0};
  if (stream.is_query) check.ignore_data();
  vulkan::ImageTask task;
  if (!api::lower(check, args, task)) return check.status();
  if (args.x != nullptr && args.scale != nullptr) {
    const mortar_quant quant = api::quant_of(args);
    const mortar_quantize_args plain{.size = sizeof(plain), .x = args.x, .quant = &quant};
    return mortar_quantize(context, &plain, given_launch, error);
  }
  if (task.grid.rows.count > 0 && launch.part == 0) backend->run(task, {.stream = &stream});
  if (check.went_well(stream.outcome) && launch.plan != nullptr) {
    check.write("launch.plan", launch.plan,
                api::plan_of(*context, stream.kernel != nullptr ? stream.kernel : "images", 0));
  }
  return check.status();
}

mortar_status mortar_vulkan_busy_seconds(const mortar_context* context, double* seconds,
                                         mortar_error* error) {
  ops::Checker check("busy_seconds", error);
  const vulkan::Backend* backend = api::backend_of(check, context);
  if (backend != nullptr && check.given("seconds", seconds))
    check.went_well(backend->busy_seconds(*seconds));
  return check.status();
}
