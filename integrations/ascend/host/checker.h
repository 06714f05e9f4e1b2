// Refuses what a kernel can't serve. It never reads a tensor's data, which is on the device.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "mortar/mortar.hpp"

namespace mortar::ascend {

struct Named {
  const char* name;
  const mortar_tensor* tensor;  // may be null
};

inline int64_t width_of(const mortar_tensor& tensor) {
  return tensor.rank == 0 ? 1 : tensor.shape[tensor.rank - 1];
}

inline bool is_empty(const mortar_tensor& tensor) {
  return std::count(tensor.shape, tensor.shape + tensor.rank, 0) > 0;
}

inline bool is_same_view(const mortar_tensor& a, const mortar_tensor& b) {
  bool same = a.data == b.data && a.dtype == b.dtype && a.rank == b.rank;
  for (int32_t axis = 0; same && axis < a.rank; ++axis) {
    same = a.shape[axis] == b.shape[axis] &&
           (a.shape[axis] == 1 || a.strides[axis] == b.strides[axis]);
  }
  return same;
}

class Checker {
 public:
  // Starts with the library's own checks, by asking whether it would serve the call.
  template <class Function, class Args>
  Checker(const char* operation, Function function, const Args& args) : operation_(operation) {
    static const Context reference({.device = "reference", .threads = 1});
    auto plan = detail::sized<mortar_plan>();
    detail::run(function, reference, args, {.plan = &plan});
  }

  void require(bool holds, const std::string& rule, Status status = Status::unsupported) const {
    if (!holds) throw Error(status, (operation_ + " on Ascend: " + rule).c_str());
  }

  void absent(std::initializer_list<std::pair<const char*, const void*>> options) const {
    for (const auto& [name, given] : options) {
      require(given == nullptr, std::string(name) + " must be null, as no kernel serves it");
    }
  }

  // The structs grow, and a field that this code does not know must not pass unnoticed.
  template <class Args, class Field>
  void ends_at(const Args& args, const Field& last) const {
    const auto* end = reinterpret_cast<const char*>(&args) + args.size;
    const auto* newer = std::min(reinterpret_cast<const char*>(&last + 1), end);
    require(std::count(newer, end, 0) == end - newer, "fields added after Mortar 1.0 must be zero");
  }

  void at_most(const std::string& what, int64_t got, int64_t limit) const {
    require(got <= limit,
            what + " must be at most " + std::to_string(limit) + ", got " + std::to_string(got));
  }

  void row_fits(Named row, int64_t bytes) const {
    const DType dtype{row.tensor->dtype};
    at_most(std::string("the width of ") + name_of(dtype) + " " + row.name, width_of(*row.tensor),
            bytes / size_of(dtype));
  }

  void dtype(Named operand, mortar_dtype wanted) const {
    if (operand.tensor == nullptr) return;
    require(operand.tensor->dtype == wanted, std::string(operand.name) + " must be " +
                                                 name_of(DType{wanted}) + ", got " +
                                                 name_of(DType{operand.tensor->dtype}));
  }

  void adjacent(std::initializer_list<Named> operands) const {
    for (const auto& [name, tensor] : operands) {
      if (tensor == nullptr || width_of(*tensor) == 1 || is_empty(*tensor)) continue;
      const int64_t stride = tensor->strides[tensor->rank - 1];
      require(stride == 1,
              std::string(name) + " must have a last stride of 1, got " + std::to_string(stride));
    }
  }

  // A query skips whatever depends on addresses. An output may be exactly a replaceable input.
  void memory(std::initializer_list<Named> outputs, std::initializer_list<Named> replaceable,
              std::initializer_list<Named> other_inputs) const {
    for (const auto& group : {outputs, replaceable, other_inputs}) {
      for (const Named& operand : group) aligned(operand);
    }
    for (const Named& out : outputs) {
      if (!has_data(out)) continue;
      require(is_nested(*out.tensor), std::string(out.name) + "'s axes must not overlap",
              Status::overlap);
      for (const Named& in : replaceable) {
        if (has_data(in) && !is_same_view(*out.tensor, *in.tensor)) apart(out, in);
      }
      for (const Named& in : other_inputs) apart(out, in);
      for (const Named* earlier = outputs.begin(); earlier != &out; ++earlier) apart(out, *earlier);
    }
  }

 private:
  static bool has_data(Named operand) {
    return operand.tensor != nullptr && !is_empty(*operand.tensor);
  }

  // Whether each axis steps over all that the shorter strides reach.
  static bool is_nested(const mortar_tensor& tensor) {
    std::vector<std::pair<int64_t, int64_t>> axes;
    for (int32_t axis = 0; axis < tensor.rank; ++axis) {
      if (tensor.shape[axis] == 1) continue;
      axes.emplace_back(std::abs(tensor.strides[axis]), tensor.shape[axis]);
    }
    std::ranges::sort(axes);
    int64_t reach = 0;
    for (const auto& [stride, size] : axes) {
      if (stride <= reach) return false;
      reach += stride * (size - 1);
    }
    return true;
  }

  // The first byte, and the one after the last.
  static std::pair<intptr_t, intptr_t> extent_of(const mortar_tensor& tensor) {
    const int64_t bytes = size_of(DType{tensor.dtype});
    auto first = reinterpret_cast<intptr_t>(tensor.data), end = first + bytes;
    for (int32_t axis = 0; axis < tensor.rank; ++axis) {
      const int64_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis] * bytes;
      (reach < 0 ? first : end) += reach;
    }
    return {first, end};
  }

  void aligned(Named operand) const {
    if (!has_data(operand)) return;
    const auto address = reinterpret_cast<uintptr_t>(operand.tensor->data);
    require(address != 0 && address % size_of(DType{operand.tensor->dtype}) == 0,
            std::string(operand.name) + "'s data must be an aligned address, got " +
                std::to_string(address),
            Status::invalid_argument);
  }

  void apart(Named out, Named other) const {
    if (!has_data(other)) return;
    const auto a = extent_of(*out.tensor), b = extent_of(*other.tensor);
    require(a.second <= b.first || b.second <= a.first,
            std::string(out.name) + " must lie outside the range of addresses of " + other.name,
            Status::overlap);
  }

  std::string operation_;
};

}  // namespace mortar::ascend
