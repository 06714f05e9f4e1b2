#include "operands.h"

#include <numeric>
#include <optional>

#include "core/formats.h"

namespace mortar::fuzz {
namespace {

constexpr double kMaxElements = 1 << 17;

struct Reach {
  int64_t low = 0;  // in elements from the first one
  int64_t high = 0;
  bool empty = false;
};

// None for a tensor that is malformed or too large.
std::optional<Reach> reach_of(const mortar_tensor& tensor) {
  if (tensor.rank < 0 || tensor.rank > MORTAR_MAX_RANK) return {};
  if (size_of(DType{tensor.dtype}) == 0) return {};
  const std::span sizes(tensor.shape, tensor.rank);
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) return {};
  if (std::ranges::count(sizes, 0) > 0) return Reach{.empty = true};
  double count = 1;
  double low = 0;
  double high = 0;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const auto size = static_cast<double>(sizes[axis]);
    count *= size;
    (tensor.strides[axis] < 0 ? low : high) +=
        (size - 1) * static_cast<double>(tensor.strides[axis]);
  }
  if (count > kMaxElements || high - low > kMaxElements) return {};
  return Reach{static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

// Calls visit(address) in row-major order.
template <class Visit>
void for_each_element(const mortar_tensor& tensor, const Visit& visit, int axis = 0,
                      int64_t offset = 0) {
  if (axis == tensor.rank) {
    return visit(static_cast<std::byte*>(tensor.data) + offset * size_of(DType{tensor.dtype}));
  }
  for (int64_t i = 0; i < tensor.shape[axis]; ++i) {
    for_each_element(tensor, visit, axis + 1, offset + i * tensor.strides[axis]);
  }
}

void fill(const mortar_tensor& tensor, const Values& values) {
  const DType dtype{tensor.dtype};
  int64_t index = 0;
  for_each_element(tensor, [&](std::byte* address) {
    const double value = values(index++);
    if (core::is_float(dtype)) return core::store(dtype, address, value);
    const auto whole = static_cast<int64_t>(std::abs(value) < 0x1p63 ? value : -0x1p63);
    std::memcpy(address, &whole, size_of(dtype));
  });
}

}  // namespace

mortar_tensor Operands::lay_out(const Shape& shape, mortar_dtype dtype, bool written) {
  mortar_tensor tensor{nullptr, dtype, static_cast<int32_t>(shape.size()), {}, {}};
  const int rank = std::min(tensor.rank, MORTAR_MAX_RANK);
  const bool plain = !choose_.sometimes();
  std::vector<int> order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  if (!plain && rank > 0) std::swap(order[choose_.below(rank)], order[choose_.below(rank)]);
  uint64_t stride = 1;
  for (const int axis : order) {
    if (!plain) stride += choose_.among({0, 0, 0, 1, 5});
    const int sign = plain ? 1 : choose_.among({1, 1, -1, written ? 1 : 0});
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = static_cast<int64_t>(stride * sign);
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return tensor;
}

void Operands::spoil(mortar_tensor& tensor) {
  do {
    const int axis = choose_.below(std::clamp(tensor.rank, 1, MORTAR_MAX_RANK));
    switch (choose_.below(6)) {
      case 0: tensor.dtype = choose_.option(MORTAR_FP4_E2M1 + 2); break;
      case 1: tensor.rank = choose_.option(MORTAR_MAX_RANK + 2); break;
      case 2: tensor.shape[axis] = choose_.integer(choose_.below(10)); break;
      case 3: tensor.strides[axis] = choose_.below(64) - 8; break;
      default: tensor.strides[axis] = choose_.wild();
    }
  } while (choose_.sometimes());
}

Tensor Operands::make(const Shape& shape, mortar_dtype dtype, const Values* values, bool checked) {
  enum Fault { kNone, kSpoilt, kAliased, kAbsent, kNull, kMisaligned };
  const Fault fault =
      choose_.rarely()
          ? choose_.among({kSpoilt, kSpoilt, kAliased, kAliased, kAbsent, kNull, kMisaligned})
          : kNone;
  if (fault == kAbsent) return nullptr;
  Operand& operand =
      operands_.emplace_back(Operand{lay_out(shape, dtype, values == nullptr), nullptr, !values});
  mortar_tensor& tensor = operand.tensor;
  if (fault == kSpoilt) spoil(tensor);

  const std::optional<Reach> reach = reach_of(tensor);
  if (!reach) {
    can_run_ = false;
    if (checked) can_check_values_ = false;
    const uint64_t address = (uint64_t{1} << 60) + 8 * static_cast<uint64_t>(choose_.wild());
    tensor.data = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  }
  if (!reach || reach->empty || fault == kNull) return &tensor;

  const int64_t element = size_of(DType{tensor.dtype});
  const int64_t bytes = (reach->high - reach->low + 1) * element;
  Memory* memory = nullptr;
  int64_t start = fault == kMisaligned ? 1 : element * choose_.among({0, 0, 1, 3});
  if (fault == kAliased && !memories_.empty()) {
    memory = &memories_[choose_.below(std::ssize(memories_))];
    start = element * choose_.below(64);
  }
  if (memory == nullptr || start + bytes > std::ssize(memory->bytes)) {
    memory = &memories_.emplace_back(Memory{std::vector(start + bytes, std::byte{0xA5})});
  }
  operand.memory = memory;
  tensor.data = memory->bytes.data() + start - reach->low * element;
  if (values != nullptr) fill(tensor, *values);
  return &tensor;
}

Tensor Operands::input(const Shape& shape, mortar_dtype dtype) {
  const double level = choose_.among({0.0, 0.0, 0.0, 1e4});
  const double step = choose_.among({1.0, 1.0, 50.0, 1e-2, 0.0, 1e-41, 1e-25, 1e25, 4e37});
  const double outlier = choose_.number(level);
  const Values values = [=](int64_t i) {
    return i % 61 == 2 ? outlier : level + step * static_cast<double>(i * 7 % 13 - 6);
  };
  return make(shape, dtype, &values, false);
}

Tensor Operands::checked(const Shape& shape, mortar_dtype dtype, const Values& usual) {
  const int64_t odd_one = choose_.rarely() ? choose_.below(24) : -1;
  const double odd = choose_.often() ? choose_.wild_number() : static_cast<double>(choose_.wild());
  const Values values = [&](int64_t i) { return i == odd_one ? odd : usual(i); };
  return make(shape, dtype, &values, true);
}

Tensor Operands::output(const Shape& shape, mortar_dtype dtype, Tensor may_replace) {
  if (may_replace == nullptr || !choose_.sometimes()) return make(shape, dtype, nullptr, false);
  const auto replaced = std::ranges::find(operands_, may_replace,
                                          [](const Operand& operand) { return &operand.tensor; });
  return &operands_.emplace_back(Operand{replaced->tensor, replaced->memory, true}).tensor;
}

void* Operands::copy(const void* from, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(from);
  return copies_.emplace_back(first, first + bytes).data();
}

void* Operands::resized(const void* value, size_t known) {
  size_t size = known;
  if (choose_.rarely()) size = choose_.sometimes() ? choose_.wild() : 8 * choose_.below(32);
  hides_fields_ |= size < known;
  std::vector<std::byte> bytes(std::clamp<size_t>(size, sizeof(size), 1 << 16));
  std::memcpy(bytes.data(), value, std::min(known, bytes.size()));
  std::memcpy(bytes.data(), &size, sizeof(size));
  if (size > known && choose_.often()) bytes.back() = std::byte{1};
  return copies_.emplace_back(std::move(bytes)).data();
}

void Operands::remember() {
  for (Memory& memory : memories_) memory.before = memory.bytes;
}

bool Operands::has_changed() const {
  return std::ranges::any_of(memories_, [](const Memory& memory) {
    return std::memcmp(memory.bytes.data(), memory.before.data(), memory.bytes.size()) != 0;
  });
}

void Operands::require_only_outputs_written() const {
  if (hides_fields_) return;  // then some operands were never seen, and may lie anywhere
  for (const Memory& memory : memories_) {
    std::vector<std::byte> want = memory.before;
    std::vector<const void*> writers(want.size());
    for (const bool written : {true, false}) {
      for (const Operand& operand : operands_) {
        if (operand.memory != &memory || operand.written != written) continue;
        const int64_t element = size_of(DType{operand.tensor.dtype});
        for_each_element(operand.tensor, [&](const std::byte* address) {
          for (int64_t i = 0, at = address - memory.bytes.data(); i < element; ++i, ++at) {
            require(writers[at] == nullptr || (!written && writers[at] == operand.tensor.data),
                    "an output shares memory only with the input that it replaces");
            if (!written) continue;
            writers[at] = operand.tensor.data;
            want[at] = memory.bytes[at];
          }
        });
      }
    }
    require(std::memcmp(want.data(), memory.bytes.data(), want.size()) == 0,
            "only outputs are written");
  }
}

}  // namespace mortar::fuzz
