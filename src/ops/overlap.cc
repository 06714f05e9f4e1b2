#include "ops/overlap.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <numeric>

#include "mortar/enums.hpp"

namespace mortar::ops {
namespace {

int64_t element_bytes(const mortar_tensor& tensor) { return size_of(DType{tensor.dtype}); }

// Two tensors share a byte when the distance between them is a sum of multiples of their strides.
// This searches for such a sum, largest stride first. Nested layouts leave one or two choices for
// each stride.
class StrideSum {
 public:
  // Lets the sum include stride * i for any i in [first, last].
  void allow(int64_t stride, int64_t first, int64_t last) {
    least_ += std::min(stride * first, stride * last);
    if (stride == 0 || first == last) return;
    stride = std::abs(stride);
    int at = 0;
    while (at < count_ && terms_[at].stride > stride) ++at;
    if (at == count_ || terms_[at].stride != stride) {
      for (int i = count_++; i > at; --i) terms_[i] = terms_[i - 1];
      terms_[at] = {stride, 0, 0, 0};
    }
    terms_[at].most += last - first;
  }

  bool may_equal(int64_t target) {
    int64_t reach = 0;
    int64_t divisor = 0;
    for (int i = count_ - 1; i >= 0; --i) {
      terms_[i].later_reach = reach;
      reach += terms_[i].stride * terms_[i].most;
      // The last term, when it steps by single bytes, only blurs the target.
      if (terms_[i].stride != 1) divisor = std::gcd(divisor, terms_[i].stride);
      terms_[i].divisor = divisor;
    }
    blur_ = count_ > 0 && terms_[count_ - 1].stride == 1 ? terms_[count_ - 1].most : 0;
    return search(0, target - least_);
  }

 private:
  struct Term {
    int64_t stride;
    int64_t most;
    int64_t later_reach;  // the most that the later terms add up to
    int64_t divisor;      // of this stride and the later ones
  };

  bool search(int index, int64_t rest) {
    if (index == count_ || rest < 0) return rest == 0;
    const Term& term = terms_[index];
    if (term.divisor != 0 && rest % term.divisor > blur_) return false;
    const int64_t needed = std::max<int64_t>(0, rest - term.later_reach);
    const int64_t last = std::min(term.most, rest / term.stride);
    for (int64_t i = (needed + term.stride - 1) / term.stride; i <= last; ++i) {
      if (--budget_ < 0 || search(index + 1, rest - i * term.stride)) return true;
    }
    return false;
  }

  std::array<Term, 2 * MORTAR_MAX_RANK + 1> terms_;
  int count_ = 0;
  int64_t least_ = 0;
  int64_t blur_ = 0;
  int budget_ = 1 << 16;
};

bool is_row_major(const mortar_tensor& tensor) {
  int64_t reach = 0;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] == 1) continue;
    if (tensor.strides[axis] <= reach) return false;
    reach += tensor.strides[axis] * (tensor.shape[axis] - 1);
  }
  return true;
}

}  // namespace

bool overlaps(const mortar_tensor& a, const mortar_tensor& b) {
  StrideSum sum;
  const auto add = [&](const mortar_tensor& tensor, int64_t sign) {
    const int64_t bytes = element_bytes(tensor);
    sum.allow(sign, 0, bytes - 1);
    for (int axis = 0; axis < tensor.rank; ++axis) {
      const int64_t last = tensor.shape[axis] - 1;
      if (last > 0) sum.allow(sign * bytes * tensor.strides[axis], 0, last);
    }
  };
  add(a, 1);
  add(b, -1);
  return sum.may_equal(static_cast<int64_t>(reinterpret_cast<uintptr_t>(b.data) -
                                            reinterpret_cast<uintptr_t>(a.data)));
}

bool overlaps_itself(const mortar_tensor& tensor) {
  if (is_row_major(tensor)) return false;
  // Two indices of one address first differ on some axis.
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] == 1) continue;
    StrideSum sum;
    sum.allow(tensor.strides[axis], 1, tensor.shape[axis] - 1);
    for (int later = axis + 1; later < tensor.rank; ++later) {
      const int64_t last = tensor.shape[later] - 1;
      if (last > 0) sum.allow(tensor.strides[later], -last, last);
    }
    if (sum.may_equal(0)) return true;
  }
  return false;
}

bool coincides(const mortar_tensor& a, const mortar_tensor& b) {
  if (a.data != b.data || a.rank != b.rank || element_bytes(a) != element_bytes(b)) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.shape[axis] != b.shape[axis]) return false;
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace mortar::ops
