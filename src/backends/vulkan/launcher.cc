#include "backends/vulkan/launcher.h"

#include <cstring>

namespace mortar::vulkan {
namespace {

constexpr int64_t kMaxIndex = int64_t{1} << 30;  // of a row or a byte, within one piece
constexpr int kRowAxes = 3;

// In lavapipe, an invocation's loops silently stop after this many steps in all.
constexpr int64_t kLavapipeSteps = 65535;
// SwiftShader compiles even the branches that a specialisation constant rules out, so a specialised
// pipeline would cost it tens of megabytes and gain nothing.
constexpr uint32_t kSwiftShaderVendor = 0x1AE0;

// The bytes that an operand reaches, from its first element's.
struct ByteRange {
  int64_t low = 0;
  int64_t high = 0;

  ByteRange(const Operand& operand, const PerAxis& sizes) : high(operand.element_bytes) {
    const auto add = [&](int64_t extent) { (extent < 0 ? low : high) += extent; };
    add((operand.columns - 1) * operand.step);
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      add((sizes[axis] - 1) * operand.strides[axis]);
  }
};

bool fits(const Operand& operand, const PerAxis& sizes, const Gpu& gpu, int64_t alignment) {
  const ByteRange bytes(operand, sizes);
  return bytes.high - bytes.low + alignment + 4 <=
         std::min<int64_t>(gpu.properties.limits.maxStorageBufferRange, kMaxIndex);
}

Dispatch columns_of(Dispatch dispatch, int64_t first, int64_t count) {
  dispatch.call.width = count;
  for (Operand& operand : dispatch.operands) {
    operand.address += first * operand.step;
    operand.columns = count;
  }
  return dispatch;
}

}  // namespace

void Launcher::launch(const Dispatch& dispatch) {
  if (call_.kernel == nullptr) call_.kernel = name_of(dispatch.shader);
  if (device_.gpu->properties.vendorID == VK_VENDOR_ID_MESA && dispatch.steps > kLavapipeSteps) {
    fail(Status::unsupported, "a row is too wide", "lavapipe would stop its loops early");
  }
  if (call_.prepares) {
    device_.programs.prepare_general(dispatch.shader, dispatch.options);
    if (device_.gpu->properties.vendorID != kSwiftShaderVendor)
      device_.programs.prepare_specialised(dispatch.shader, dispatch.options);
  }
  if (call_.is_query) return;

  // Lowering joins the short rows of such work, so one may span far more than the caller's did.
  const auto row_fits = [&](const Operand& operand) {
    PerAxis one_row;
    one_row.fill(1);
    return fits(operand, one_row, *device_.gpu, alignment());
  };
  if (dispatch.is_elementwise && !std::ranges::all_of(dispatch.operands, row_fits)) {
    const int64_t half = std::bit_ceil(dispatch.call.width) / 2;
    launch(columns_of(dispatch, 0, half));
    return launch(columns_of(dispatch, half, dispatch.call.width - half));
  }

  Command command{pipeline_for(dispatch), {.options = dispatch.options, .call = dispatch.call}};
  std::ranges::copy(dispatch.images, command.images);
  // An absent operand needs a buffer all the same.
  std::ranges::fill(command.buffers,
                    VkDescriptorBufferInfo{device_.faults.get(), 0, VK_WHOLE_SIZE});
  if (dispatch.angles != nullptr)
    command.buffers[kFirstOperand + kSpectrum] = put_spectrum(dispatch);
  launch(dispatch, {{}, dispatch.sizes}, command);
}

VkPipeline Launcher::pipeline_for(const Dispatch& dispatch) {
  if (call_.handle == nullptr) device_.programs.prepare_general(dispatch.shader, dispatch.options);
  VkPipeline pipeline = device_.programs.find(dispatch.shader, dispatch.options);
  if (pipeline != VK_NULL_HANDLE) return pipeline;
  fail(Status::invalid_argument,
       "a call must be made with launch.prepare before it is recorded, and this shader's was not",
       name_of(dispatch.shader));
}

VkDescriptorBufferInfo Launcher::put_spectrum(const Dispatch& dispatch) {
  struct Rate {
    uint64_t revolutions;
    int32_t axis;
    float frequency;
  };
  const VkDeviceSize bytes = dispatch.call.pairs * sizeof(Rate);
  room_.add(bytes);
  if (stream_ == nullptr) return {};
  const Location room = stream_->take(bytes);
  const core::PositionAngles& angles = *dispatch.angles;
  for (size_t k = 0; k < dispatch.call.pairs; ++k) {
    const Rate rate{angles.revolutions[k], angles.axes[k],
                    static_cast<float>(angles.frequencies[k])};
    std::memcpy(room.mapped + k * sizeof(Rate), &rate, sizeof(Rate));
  }
  return {room.buffer, room.offset, bytes};
}

int64_t Launcher::alignment() const {
  return std::max<int64_t>(
      static_cast<int64_t>(device_.gpu->properties.limits.minStorageBufferOffsetAlignment), 16);
}

// -1 if the box fits one dispatch.
int Launcher::axis_to_cut(const Dispatch& dispatch, const Box& box) const {
  const std::span rows(box.sizes.data(), kBlockAxis);
  const auto is_long = [](int64_t size) { return size > 1; };
  int64_t count = 1;
  for (const int64_t size : rows) count *= size;
  if (std::ranges::count_if(rows, is_long) > kRowAxes || count > kMaxIndex) {
    return static_cast<int>(std::ranges::find_if(rows, is_long) - rows.begin());
  }
  for (const Operand& operand : dispatch.operands) {
    if (fits(operand, box.sizes, *device_.gpu, alignment())) continue;
    PerAxis extents;
    std::ranges::transform(
        box.sizes, operand.strides, extents.begin(),
        [](int64_t size, int64_t stride) { return (size - 1) * std::abs(stride); });
    const auto axis = static_cast<int>(std::ranges::max_element(extents) - extents.begin());
    const bool stays_whole = (dispatch.needs_all_blocks && axis == kBlockAxis) ||
                             box.sizes[axis] <= dispatch.row_multiple;
    if (extents[axis] > 0 && !stays_whole) return axis;
    fail(Status::unsupported, "a row is spread too far", "it must fit the device's storage range");
  }
  return -1;
}

void Launcher::launch(const Dispatch& dispatch, const Box& box, Command& command) {
  if (const int axis = axis_to_cut(dispatch, box); axis >= 0) {
    const int64_t multiple = dispatch.row_multiple;
    Box half = box;
    half.sizes[axis] = divide_up(box.sizes[axis], 2 * multiple) * multiple;
    launch(dispatch, half, command);
    half.first[axis] += half.sizes[axis];
    half.sizes[axis] = box.sizes[axis] - half.sizes[axis];
    return launch(dispatch, half, command);
  }
  bind(dispatch, box, command);
  ++room_.dispatches;
  room_.add(sizeof(Parameters));
  if (stream_ != nullptr) stream_->record(command);
}

void Launcher::bind(const Dispatch& dispatch, const Box& box, Command& command) const {
  // At most three of the rows' axes are longer than 1. Where fewer are, an axis of 1 fills in.
  int axes[kRowAxes] = {kBlockAxis - 1, kBlockAxis - 1, kBlockAxis - 1};
  uint32_t sizes[kRowAxes] = {1, 1, 1};
  for (int axis = dispatch.last_axis, free = kRowAxes; axis >= 0; --axis) {
    if (box.sizes[axis] == 1) continue;
    axes[--free] = axis;
    sizes[free] = static_cast<uint32_t>(box.sizes[axis]);
  }
  Call& call = command.parameters.call;
  call.outer = sizes[0];
  call.middle = sizes[1];
  call.inner = sizes[2];
  call.run = std::min<uint32_t>(dispatch.call.run, box.sizes[dispatch.last_axis]);
  call.first_block = box.first[kBlockAxis];
  call.blocks = box.sizes[kBlockAxis];
  call.first_entry = box.first[kEntryAxis];
  call.block_entries = box.sizes[kEntryAxis];
  PerAxis row_steps{};
  call.first_row = 0;
  for (int64_t axis = dispatch.last_axis, step = 1; axis >= 0; step *= dispatch.sizes[axis--]) {
    row_steps[axis] = step;
    call.first_row += box.first[axis] * step;
  }
  call.outer_rows = row_steps[axes[0]];
  call.middle_rows = row_steps[axes[1]];
  call.inner_rows = row_steps[axes[2]];
  const int64_t teams = int64_t{call.outer} * call.middle * divide_up(call.inner, call.run);
  command.workgroups = divide_up(teams, kWorkgroup / call.row_threads);

  for (int i = 0; i < kOperands; ++i) {
    const Operand& operand = dispatch.operands[i];
    if (operand.element_bytes == 0) continue;
    uintptr_t first = operand.address;
    for (size_t axis = 0; axis < box.first.size(); ++axis)
      first += box.first[axis] * operand.strides[axis];
    const ByteRange bytes(operand, box.sizes);
    const Location low = device_.addresses.locate(first + bytes.low, bytes.high - bytes.low);
    const auto lead = static_cast<int64_t>(low.offset % alignment());
    command.buffers[kFirstOperand + i] = {
        low.buffer, low.offset - lead,
        static_cast<VkDeviceSize>(divide_up(lead + bytes.high - bytes.low, 4) * 4)};
    const auto stride = [&](int axis) {
      return static_cast<int>(box.sizes[axis] > 1 ? operand.strides[axis] : 0);
    };
    command.parameters.places[i] = {
        static_cast<int>(lead - bytes.low), stride(axes[0]),    stride(axes[1]),   stride(axes[2]),
        static_cast<int>(operand.step),     stride(kBlockAxis), stride(kEntryAxis)};
  }
}

}  // namespace mortar::vulkan
