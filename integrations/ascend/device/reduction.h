#pragma once

#include "ascend/device/vectors.h"

namespace mortar::ascend {

// The sum or the maximum of a row that comes chunk by chunk. It is a tree that the width alone
// shapes. PTO's own row sum leaves the order open, and the simulator's serial one breaks N2.
template <Op op>
class Reduction {
 public:
  AICORE explicit Reduction(Floats lanes) : lanes_(lanes.first(0)) {}

  AICORE void take(Floats chunk) {
    if (lanes_.count == 0) {
      lanes_.count = chunk.count;
      copy(lanes_, chunk);
    } else {
      combine<op>(lanes_.first(chunk.count), lanes_.first(chunk.count), chunk);
    }
  }

  AICORE float finish() {
    int32_t count = lanes_.count;
    while (count > kBlockLanes) {
      const int32_t kept = (count + 2 * kBlockLanes - 1) / (2 * kBlockLanes) * kBlockLanes;
      const Floats front = lanes_.first(count - kept);
      combine<op>(front, front, lanes_.slice(kept, count - kept));
      count = kept;
    }
    // An instruction can't start inside a block, so scalar code ends the tree.
    const ScalarTurn turn;
    float last[kBlockLanes] = {};
    for (int32_t lane = 0; lane < count; ++lane) last[lane] = lanes_.get(lane);
    for (int32_t kept = kBlockLanes / 2; kept > 0; kept /= 2) {
      for (int32_t lane = 0; lane < kept; ++lane) {
        const float a = last[lane], b = last[lane + kept];
        last[lane] = op == Op::add ? a + b : (a < b ? b : a);
      }
    }
    return last[0];
  }

 private:
  Floats lanes_;
};

}  // namespace mortar::ascend
