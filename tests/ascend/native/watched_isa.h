// The instructions that the kernels may use. Each tells the checker, then runs on the simulator.
#pragma once

#include <cstdint>

#include <pto/pto-inst.hpp>

#include "checker.h"

namespace watched {

inline Checker* checker = nullptr;

inline Pipe pipe_of(pipe_t pipe) {
  if (pipe == PIPE_MTE2) return Pipe::load;
  if (pipe == PIPE_MTE3) return Pipe::store;
  return pipe == PIPE_V ? Pipe::vector : Pipe::scalar;
}

inline void barrier(pipe_t pipe) {
  if (pipe == PIPE_ALL) return checker->barrier_of_all();
  checker->barrier(pipe_of(pipe));
}

template <pto::TileType Place, class T, int Rows, int Columns, pto::BLayout Layout, int ValidRows,
          int ValidColumns>
struct Tile : pto::Tile<Place, T, Rows, Columns, Layout, ValidRows, ValidColumns> {
  using Plain = pto::Tile<Place, T, Rows, Columns, Layout, ValidRows, ValidColumns>;
  using Plain::Plain;

  Plain& plain() { return *this; }
  Lanes lanes() const { return {address, sizeof(T), this->GetValidCol()}; }

  template <class Tensor>
  Burst burst(Tensor& tensor) const {
    const int64_t stride = tensor.GetStride(pto::GlobalTensorDim::DIM_3);
    return {lanes(), this->GetValidRow(), Columns * sizeof(T), stride * lanes().size};
  }

  // NOLINTBEGIN(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)
  T GetValue(uint32_t lane) {
    checker->get(lanes().at(lane));
    return Plain::GetValue(lane);
  }

  void SetValue(uint32_t lane, T value) {
    checker->set(lanes().at(lane));
    Plain::SetValue(lane, value);
  }
  // NOLINTEND(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

  int64_t address = 0;
};

// NOLINTBEGIN(readability-identifier-naming): the names are PTO's
void TASSIGN(auto& tile, int32_t address) {
  tile.address = address;
  pto::TASSIGN(tile.plain(), address);
}

void TLOAD(auto& tile, auto& tensor) {
  checker->load(tile.burst(tensor), {tile.address, tile.lanes().size, tile.Numel});
  pto::TLOAD(tile.plain(), tensor);
}

void TSTORE(auto& tensor, auto& tile) {
  checker->store(tile.burst(tensor));
  pto::TSTORE(tensor, tile.plain());
}

void TMOV(auto& out, auto& in) {
  checker->copy(out.lanes(), in.lanes());
  pto::TMOV(out.plain(), in.plain());
}

void TGATHER(auto& out, auto& in, auto& indices, auto& scratch) {
  checker->gather(out.lanes(), in.lanes(), indices.lanes(), indices.data(), scratch.lanes());
  pto::TGATHER(out.plain(), in.plain(), indices.plain(), scratch.plain());
}

#define UNARY(NAME)                                         \
  void NAME(auto& out, auto& in, auto... scalars) {         \
    checker->elementwise(#NAME, out.lanes(), {in.lanes()}); \
    pto::NAME(out.plain(), in.plain(), scalars...);         \
  }
#define BINARY(NAME)                                                  \
  void NAME(auto& out, auto& a, auto& b) {                            \
    checker->elementwise(#NAME, out.lanes(), {a.lanes(), b.lanes()}); \
    pto::NAME(out.plain(), a.plain(), b.plain());                     \
  }
UNARY(TABS)
UNARY(TADDS)
UNARY(TCVT)
UNARY(TMULS)
UNARY(TRSQRT)
UNARY(TSQRT)
BINARY(TADD)
BINARY(TMAX)
BINARY(TMUL)
BINARY(TSUB)
#undef UNARY
#undef BINARY
// NOLINTEND(readability-identifier-naming)

}  // namespace watched

// The simulator's own do nothing.
#undef set_flag
#undef wait_flag
#define set_flag(from, to, event) \
  watched::checker->post(watched::pipe_of(from), watched::pipe_of(to), event)
#define wait_flag(from, to, event) \
  watched::checker->await(watched::pipe_of(from), watched::pipe_of(to), event)
#define pipe_barrier watched::barrier
#define MORTAR_ASCEND_ISA watched
