// The rotation of a band of heads, in any pairing:
//
//   y[c] = x[own(c)] * cos[c] + (x, -x)[partner(c)] * sin[c]
//
// Gathers find the operands, so no pairing needs aligned halves, and every instruction covers the
// whole band. The lanes between a head's end and the next head hold nothing, and are never stored.
#pragma once

#include "ascend/device/vectors.h"

namespace mortar::ascend {

class Rotation {
 public:
  AICORE Rotation(const Heads& heads, Buffer& buffer)
      : reorders_(heads.pairing == MORTAR_PAIRING_INTERLEAVE_HALF),
        own_(buffer.indices()),
        partner_(buffer.indices()),
        scratch_(buffer.indices()),
        signed_(buffer.floats(2 * kChunk)),
        first_(buffer.floats()),
        second_(buffer.floats()) {
    index_first_head(heads);
    const int32_t lanes = heads.band * heads.pitch;
    for (int32_t done = heads.pitch; done < lanes; done *= 2) {
      const int32_t count = least(lanes - done, done);
      add(partner_.slice(done, count), partner_.first(count), done);
      if (reorders_) add(own_.slice(done, count), own_.first(count), done);
    }
  }

  // In place. The tables have a lane for each of the band's.
  AICORE void apply(Stored band, Floats cos, Floats sin) const {
    const Floats x = signed_.first(cos.count);
    const Floats first = first_.first(x.count), second = second_.first(x.count);
    widen(x, band);
    multiply(signed_.slice(kChunk, x.count), x, -1.0F);
    if (reorders_) gather(first, x, own_, scratch_);
    gather(second, signed_, partner_, scratch_);
    multiply(first, reorders_ ? first : x, cos);
    multiply(second, second, sin);
    add(first, first, second);
    narrow(band, first);
  }

 private:
  AICORE void index_first_head(const Heads& heads) const {
    const ScalarTurn turn;
    const int32_t pairs = heads.rotated / 2;
    // Pairs are written in runs: `run` first members, then as many second ones.
    int32_t run = heads.pairing == MORTAR_PAIRING_QUARTER ? pairs / 2 : pairs;
    if (heads.pairing == MORTAR_PAIRING_INTERLEAVE) run = 1;
    for (int32_t k = 0; k < pairs; ++k) {
      const int32_t to_a = k + k / run * run, to_b = to_a + run;
      const int32_t a = reorders_ ? 2 * k : to_a, b = reorders_ ? 2 * k + 1 : to_b;
      index(to_a, a, kChunk + b);
      index(to_b, b, a);
    }
    for (int32_t lane = heads.rotated; lane < heads.pitch; ++lane) index(lane, lane, lane);
  }

  AICORE void index(int32_t lane, int32_t own, int32_t partner) const {
    if (reorders_) own_.set(lane, own);
    partner_.set(lane, partner);
  }

  bool reorders_;
  Indices own_, partner_, scratch_;
  Floats signed_;  // x, and -x from lane kChunk on
  Floats first_, second_;
};

}  // namespace mortar::ascend
