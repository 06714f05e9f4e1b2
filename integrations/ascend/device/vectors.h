// Vector instructions. Each ends in a barrier, since the 910B lets one start before the last one's
// result is written. Arithmetic is f32: the 910B has none in bf16.
#pragma once

#include "ascend/device/buffer.h"

namespace mortar::ascend {

enum class Op { add, subtract, multiply, max };

template <Op op>
AICORE inline void combine(Floats out, Floats a, Floats b) {
  auto result = out.tile(), left = a.tile(), right = b.tile();
  if constexpr (op == Op::add) isa::TADD(result, left, right);
  if constexpr (op == Op::subtract) isa::TSUB(result, left, right);
  if constexpr (op == Op::multiply) isa::TMUL(result, left, right);
  if constexpr (op == Op::max) isa::TMAX(result, left, right);
  pipe_barrier(PIPE_V);
}

AICORE inline void add(Floats out, Floats a, Floats b) { combine<Op::add>(out, a, b); }
AICORE inline void subtract(Floats out, Floats a, Floats b) { combine<Op::subtract>(out, a, b); }
AICORE inline void multiply(Floats out, Floats a, Floats b) { combine<Op::multiply>(out, a, b); }

template <class T>
AICORE inline void add(Vector<T> out, Vector<T> in, T scalar) {
  auto result = out.tile(), source = in.tile();
  isa::TADDS(result, source, scalar);
  pipe_barrier(PIPE_V);
}

template <class T>
AICORE inline void multiply(Vector<T> out, Vector<T> in, T scalar) {
  auto result = out.tile(), source = in.tile();
  isa::TMULS(result, source, scalar);
  pipe_barrier(PIPE_V);
}

AICORE inline void absolute(Floats out, Floats in) {
  auto result = out.tile(), source = in.tile();
  isa::TABS(result, source);
  pipe_barrier(PIPE_V);
}

AICORE inline void square_root(Floats out, Floats in) {
  auto result = out.tile(), source = in.tile();
  isa::TSQRT(result, source);
  pipe_barrier(PIPE_V);
}

// It writes whole blocks.
AICORE inline void copy(Floats out, Floats in) {
  auto result = out.tile(), source = in.tile();
  isa::TMOV(result, source);
  pipe_barrier(PIPE_V);
}

// out[i] = in[indices[i]]
AICORE inline void gather(Floats out, Floats in, Indices indices, Indices scratch) {
  auto result = out.tile();
  auto source = in.tile<2 * kChunk>();
  auto chosen = indices.first(out.count).tile(), spare = scratch.first(out.count).tile();
  isa::TGATHER(result, source, chosen, spare);
  pipe_barrier(PIPE_V);
}

// To nearest, with ties to even. PTO emits nothing for a pair of types that the 910B lacks.
template <class To, class From>
AICORE inline void convert(Vector<To> out, Vector<From> in) {
  // Without saturation, a conversion to a narrow integer is a long emulation of wrapping.
  constexpr auto kSaturation =
      std::is_integral_v<To> ? pto::SaturationMode::ON : pto::SaturationMode::OFF;
  auto result = out.tile();
  auto source = in.tile();
  isa::TCVT(result, source, pto::RoundMode::CAST_RINT, kSaturation);
  pipe_barrier(PIPE_V);
}

// NOLINTBEGIN(bugprone-branch-clone): to Clang, PTO's bf16 is f16
AICORE inline void widen(Floats out, Stored in) {
  const Floats source{in.address, out.count};
  switch (in.dtype) {
    case MORTAR_F16: return convert(out, source.as<half>());
    case MORTAR_BF16: return convert(out, source.as<bfloat16_t>());
    default: return copy(out, source);
  }
}

AICORE inline void narrow(Stored out, Floats in) {
  const Floats result{out.address, in.count};
  switch (out.dtype) {
    case MORTAR_F16: return convert(result.as<half>(), in);
    case MORTAR_BF16: return convert(result.as<bfloat16_t>(), in);
    default: return copy(result, in);
  }
}
// NOLINTEND(bugprone-branch-clone)

// Fills `all` with copies of its first `period` lanes.
AICORE inline void repeat(Floats all, int32_t period) {
  for (int32_t done = period; done < all.count; done *= 2) {
    const int32_t count = least(all.count - done, done);
    copy(all.slice(done, count), all.first(count));
  }
}

}  // namespace mortar::ascend
