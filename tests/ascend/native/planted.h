// A small kernel, made of the real ones' parts, with one fault at a time.
//
//   y = x / sqrt(mean(x^2))      q = round(y)
#pragma once

#include "ascend/kernels.h"

namespace planted {

using namespace mortar::ascend;

// In the order of test_planted_faults.py. The eighth, a bf16 multiply, does not compile.
enum class Fault {
  none,
  read_past_the_row,
  tile_past_the_buffer,
  int8_in_one_step,
  estimated_root,
  no_synchronisation,
  scratch_on_live_data,
  unaligned_tile,
};

constexpr int32_t kWidth = 64;

inline void take_inverse_root(Fault fault, Floats cell, float mean) {
  {
    const ScalarTurn turn;
    cell.set(0, fault == Fault::estimated_root ? mean : 1 / mean);
  }
  if (fault != Fault::estimated_root) return square_root(cell, cell);
  auto tile = cell.tile();
  isa::TRSQRT(tile, tile);
  pipe_barrier(PIPE_V);
}

inline void encode(Fault fault, Vector<int8_t> codes, Floats y, Floats spare) {
  if (fault == Fault::int8_in_one_step) return convert(codes, y);
  const auto whole = spare.as<int16_t>();
  const auto halves = spare.slice(kWidth / 2, kWidth).as<half>();
  convert(whole, y);
  convert(halves, whole);
  convert(codes, halves);
}

inline void run(Fault fault, uint64_t x_address, uint64_t y_address, uint64_t q_address) {
  const int32_t measured = fault == Fault::read_past_the_row ? kWidth + 1 : kWidth;
  Buffer buffer;
  const Floats x = buffer.floats().first(measured), squares = buffer.floats().first(measured);
  const Floats sums = buffer.floats(), cell = buffer.floats().first(1);
  const Indices zeros = buffer.indices(kWidth), scratch = buffer.indices(kWidth);
  const auto codes = buffer.floats(kWidth).as<int8_t>();
  Floats y = buffer.floats().first(kWidth);
  if (fault == Fault::unaligned_tile) y = y.slice(1, kWidth);
  if (fault == Fault::tile_past_the_buffer) y.address = 192 * 1024 - kBlockBytes;

  transfer_row<Way::load, kBandBytes>({x.address, MORTAR_F32}, x_address, measured);
  if (fault != Fault::no_synchronisation) hand_over<PIPE_MTE2, PIPE_V>();
  multiply(squares, x, x);
  Reduction<Op::add> sum(sums);
  sum.take(squares);
  take_inverse_root(fault, cell, sum.finish() / kWidth);
  multiply(zeros, x.first(kWidth).as<int32_t>(), 0);
  gather(y, cell, zeros, fault == Fault::scratch_on_live_data ? x.as<int32_t>() : scratch);
  multiply(y, y, x.first(kWidth));
  encode(fault, codes, y, squares.first(kWidth));
  hand_over<PIPE_V, PIPE_MTE3>();
  transfer_row<Way::store, kBandBytes>({y.address, MORTAR_F32}, y_address, kWidth);
  transfer_row<Way::store, kBandBytes>({codes.address, MORTAR_INT8}, q_address, kWidth);
  pipe_barrier(PIPE_ALL);
}

}  // namespace planted
