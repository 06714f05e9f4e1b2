#include "tensors.h"

#include <torch/csrc/stable/ops.h>

#include <array>
#include <bit>
#include <charconv>
#include <list>

namespace mortar::plugin {
namespace {

using torch::headeronly::ScalarType;

// In the order of Mortar's dtypes, from 1.
constexpr std::array kScalarTypes = {
    ScalarType::Float,       ScalarType::Half, ScalarType::BFloat16,
    ScalarType::Char,        ScalarType::Byte, ScalarType::Float8_e4m3fn,
    ScalarType::Float8_e5m2, ScalarType::Int,  ScalarType::Long};

// The same as this PyTorch numbers them.
const std::array<int32_t, kScalarTypes.size()>& dtype_codes() {
  static const std::array codes = {
      aoti_torch_dtype_float32(),     aoti_torch_dtype_float16(), aoti_torch_dtype_bfloat16(),
      aoti_torch_dtype_int8(),        aoti_torch_dtype_uint8(),   aoti_torch_dtype_float8_e4m3fn(),
      aoti_torch_dtype_float8_e5m2(), aoti_torch_dtype_int32(),   aoti_torch_dtype_int64()};
  return codes;
}

Given empty_strided(Device device, const Tensor& layout) {
  AtenTensorHandle made = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(layout.rank, layout.shape, layout.strides,
                                                  dtype_codes()[layout.dtype - 1], device.type,
                                                  device.index, &made));
  return Given(made);
}

// The text is doubles in hexadecimal: head_dim, pairing, angles, num_axes, gain, then the
// frequencies and the axes.
Rope parse_rope(std::string_view text) {
  constexpr size_t kDigits = 16;
  constexpr size_t kSettings = 5;
  std::vector<double> numbers;
  for (uint64_t bits = 0; text.size() >= kDigits; text.remove_prefix(kDigits)) {
    const std::string_view digits = text.substr(0, kDigits);
    if (std::from_chars(digits.begin(), digits.end(), bits, 16).ptr != digits.end()) break;
    numbers.push_back(std::bit_cast<double>(bits));
  }
  if (!text.empty() || numbers.size() <= kSettings) {
    throw Error(Status::invalid_argument, "rope: rope must be the text of a mortar.Rope");
  }
  const auto whole = [](double number) {
    return static_cast<int32_t>(std::abs(number) < 0x1p31 ? number : -1);
  };
  const size_t pairs = (numbers.size() - kSettings) / 2;
  std::vector<int32_t> axes(pairs);
  std::ranges::transform(std::span(numbers).last(pairs), axes.begin(), whole);
  return Rope::from_frequencies({whole(numbers[0]), std::span(numbers).subspan(kSettings, pairs),
                                 axes, whole(numbers[3]), numbers[4], Pairing{whole(numbers[1])},
                                 Angles{whole(numbers[2])}});
}

}  // namespace

Device device_of(const Given& tensor) {
  Device device;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(tensor.get(), &device.type));
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(tensor.get(), &device.index));
  return device;
}

Tensor view(const Given& tensor) {
  const auto sizes = tensor.sizes();
  const auto strides = tensor.strides();
  int32_t code = 0;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &code));
  const auto& codes = dtype_codes();
  Tensor viewed;
  viewed.data = tensor.data_ptr();
  viewed.dtype = static_cast<mortar_dtype>(std::ranges::find(codes, code) - codes.begin() + 1);
  viewed.rank = static_cast<int32_t>(sizes.size());
  for (size_t axis = 0; axis < std::min<size_t>(sizes.size(), MORTAR_MAX_RANK); ++axis) {
    viewed.shape[axis] = sizes[axis];
    viewed.strides[axis] = strides[axis];
  }
  return viewed;
}

Given empty_like(const Given& tensor, const Tensor& like, int64_t dtype) {
  if (dtype == 0) dtype = like.dtype;
  // The call will refuse what this can't make.
  if (dtype < 1 || dtype > std::ssize(kScalarTypes)) return torch::stable::empty_like(tensor);
  if (like.rank <= MORTAR_MAX_RANK && tensor.is_contiguous()) {
    Tensor layout = like;
    layout.dtype = static_cast<mortar_dtype>(dtype);
    return empty_strided(device_of(tensor), layout);
  }
  using torch::stable::detail::from;
  const StableIValue none = from(std::nullopt);
  std::array stack{from(tensor), from(std::optional(kScalarTypes[dtype - 1])), none, none, none,
                   none};
  TORCH_ERROR_CODE_CHECK(
      torch_call_dispatcher("aten::empty_like", "", stack.data(), TORCH_ABI_VERSION));
  return torch::stable::detail::to<Given>(stack[0]);
}

Given empty_bytes(const Given& beside, size_t bytes) {
  return empty_strided(device_of(beside), {nullptr, DType::uint8, {static_cast<int64_t>(bytes)}});
}

const Rope& rope_of(const std::string& text) {
  // The text is the whole rope, so no entry can go stale.
  constexpr size_t kMaxKept = 16;
  thread_local std::list<std::pair<std::string, Rope>> kept;
  for (const auto& [key, rope] : kept) {
    if (key == text) return rope;
  }
  if (kept.size() == kMaxKept) kept.pop_back();
  return kept.emplace_front(text, parse_rope(text)).second;
}

}  // namespace mortar::plugin
