#include "tensors.h"

#include <torch/csrc/stable/ops.h>

#include <array>

namespace mortar::plugin {
namespace {

using torch::headeronly::ScalarType;

// In the order of Mortar's dtypes, from 1.
constexpr std::array kScalarTypes = {
    ScalarType::Float, ScalarType::Half,          ScalarType::BFloat16,    ScalarType::Char,
    ScalarType::Byte,  ScalarType::Float8_e4m3fn, ScalarType::Float8_e5m2, ScalarType::Int,
    ScalarType::Long,  ScalarType::Float8_e8m0fnu};

// The same as this PyTorch numbers them. The oldest that is supported has no call for the last.
const std::array<int32_t, kScalarTypes.size()>& dtype_codes() {
  static const std::array codes = {
      aoti_torch_dtype_float32(),     aoti_torch_dtype_float16(),
      aoti_torch_dtype_bfloat16(),    aoti_torch_dtype_int8(),
      aoti_torch_dtype_uint8(),       aoti_torch_dtype_float8_e4m3fn(),
      aoti_torch_dtype_float8_e5m2(), aoti_torch_dtype_int32(),
      aoti_torch_dtype_int64(),       static_cast<int32_t>(ScalarType::Float8_e8m0fnu)};
  return codes;
}

Handle empty_strided(Device device, Tensor& layout) {
  AtenTensorHandle made = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(layout.rank, layout.shape, layout.strides,
                                                  dtype_codes()[layout.dtype - 1], device.type,
                                                  device.index, &made));
  Handle owned(made);
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_data_ptr(made, &layout.data));
  return owned;
}

bool can_make(const Tensor& layout) {
  return layout.rank <= MORTAR_MAX_RANK && layout.dtype <= std::ssize(kScalarTypes);
}

bool is_contiguous(const Tensor& layout) {
  int64_t step = 1;
  for (int axis = layout.rank - 1; axis >= 0; step *= layout.shape[axis--]) {
    if (layout.shape[axis] != 1 && layout.strides[axis] != step) return false;
  }
  return true;
}

}  // namespace

Device device_of(const Handle& tensor) {
  Device device;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &device.type));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(tensor.get(), &device.index));
  return device;
}

Tensor view(const Handle& tensor) {
  int64_t rank = 0;
  int64_t* sizes = nullptr;
  int64_t* strides = nullptr;
  int32_t code = 0;
  Tensor viewed;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dim(tensor.get(), &rank));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_sizes(tensor.get(), &sizes));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_strides(tensor.get(), &strides));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &code));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_data_ptr(tensor.get(), &viewed.data));
  const auto& codes = dtype_codes();
  const auto* found = std::ranges::find(codes, code);
  viewed.dtype =
      found != codes.end() ? static_cast<mortar_dtype>(found - codes.begin() + 1) : INT32_MAX;
  viewed.rank = static_cast<int32_t>(rank);
  for (int64_t axis = 0; axis < std::min<int64_t>(rank, MORTAR_MAX_RANK); ++axis) {
    viewed.shape[axis] = sizes[axis];
    viewed.strides[axis] = strides[axis];
  }
  return viewed;
}

Handle empty_like(const Handle& source, Device device, Tensor& layout) {
  if (!can_make(layout)) return {};
  if (is_contiguous(layout)) return empty_strided(device, layout);
  using torch::stable::detail::from;
  AtenTensorHandle lent = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_new_tensor_handle(source.get(), &lent));
  const StableIValue none = from(std::nullopt);
  std::array stack{
      on_stack(lent), from(std::optional(kScalarTypes[layout.dtype - 1])), none, none, none, none};
  TORCH_ERROR_CODE_CHECK(
      torch_call_dispatcher("aten::empty_like", "", stack.data(), TORCH_ABI_VERSION));
  Handle made(torch::stable::detail::to<AtenTensorHandle>(stack[0]));
  layout = view(made);
  return made;
}

Handle empty_dense(Device device, Tensor& layout) {
  if (!can_make(layout)) return {};
  int64_t step = 1;
  for (int axis = layout.rank - 1; axis >= 0; --axis) {
    layout.strides[axis] = step;
    step *= std::max<int64_t>(layout.shape[axis], 1);
  }
  return empty_strided(device, layout);
}

}  // namespace mortar::plugin
