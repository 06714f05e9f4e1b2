// A thread's chunks of a row: held in registers, or streamed from memory in each pass. Either way
// it meets the same chunks in the same order, so the bits are the same (N6).
#pragma once

#include "backends/cuda/kernels/place.cuh"
#include "backends/cuda/kernels/team.cuh"

namespace mortar::cuda {

// A team's members take the chunks of [begin, end) in turn.
template <class L>
struct Walk {
  using Index = typename L::Index;

  Walk() = default;
  MORTAR_DEVICE Walk(const Team& team, Index begin, Index last)
      : first(begin + team.lane * kChunk), step(team.size * kChunk), end(team.idle ? 0 : last) {}

  MORTAR_DEVICE Walk only_if(bool condition) const {
    Walk walk = *this;
    if (!condition) walk.end = 0;
    return walk;
  }

  // A chunk past the end is empty. It loads as zeros and stores nothing, which is cheaper than a
  // branch around all that is done to it.
  MORTAR_DEVICE Span<L> span(int slot) const {
    const Index column = first + slot * step;
    if constexpr (std::is_same_v<L, Strided>) {
      if (column < end && end - column < kChunk)
        return {column, static_cast<int>(end - column), slot};
    }
    return {column, column < end ? kChunk : 0, slot};
  }

  // The first kChunks of them, with slots that are known when compiling.
  template <int kChunks, class Visit>
  MORTAR_DEVICE void unrolled(const Visit& visit) const {
#pragma unroll
    for (int slot = 0; slot < kChunks; ++slot) visit(span(slot));
  }

  Index first;
  int step;
  Index end;
};

// A compact row takes fewer registers, and more instructions.
template <class T, int kChunks, bool kCompact = true>
class Held {
 public:
  using Layout = Aligned;
  using Type = T;
  static constexpr bool kHeld = true;
  static constexpr int kSlots = kChunks;

  // All loads are issued before any is used.
  MORTAR_DEVICE Held(const Line<Aligned>& line, const Walk<Aligned>& walk) : walk_(walk) {
    with_type<T>(line.dtype, [&](auto type) {
      using Stored = decltype(type);
      Packed<Stored> loaded[kChunks];
      walk.unrolled<kChunks>(
          [&](Span<Aligned> span) { loaded[span.slot] = line.load_as<Stored>(span); });
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        if constexpr (kIsMixed<T>) {
          chunks_[i] = pack<float>(unpack(loaded[i]));
        } else {
          chunks_[i] = loaded[i];
        }
      }
    });
  }

  // Of each produce(span), rounded to T.
  template <class Produce>
  MORTAR_DEVICE Held(const Walk<Aligned>& walk, const Produce& produce) : walk_(walk) {
    walk.unrolled<kChunks>(
        [&](Span<Aligned> span) { chunks_[span.slot] = pack<Storage<T>>(produce(span)); });
  }

  MORTAR_DEVICE static void prefetch(const Line<Aligned>& line, const Walk<Aligned>& walk) {
    const int bytes = kIsMixed<T> ? (line.dtype == DType::f32 ? 4 : 2) : int{sizeof(T)};
    walk.unrolled<kChunks>([&](Span<Aligned> span) {
      if (span.count > 0) cuda::prefetch(line.row + int64_t{span.column} * bytes);
    });
  }

  // Between two passes. The compiler would keep the row unpacked, in twice the registers.
  MORTAR_DEVICE void keep_packed() {
    if constexpr (kCompact && sizeof(Storage<T>) < sizeof(float)) {
      for (auto& chunk : chunks_) {
        for (uint32_t& word : chunk.words) word = afresh(word);
      }
    }
  }

  MORTAR_DEVICE Chunk operator[](Span<Aligned> span) const { return unpack(chunks_[span.slot]); }
  MORTAR_DEVICE const Packed<Storage<T>>& packed(Span<Aligned> span) const {
    return chunks_[span.slot];
  }

  template <class Visit>
  MORTAR_DEVICE void for_each(const Visit& visit) const {
    walk_.unrolled<kChunks>([&](Span<Aligned> span) { visit(span, (*this)[span]); });
  }

  // The row of change(span, chunk), rounded to T. This one is spent.
  template <class Change>
  MORTAR_DEVICE const Held& map(const Change& change) {
    for_each([&](Span<Aligned> span, const Chunk& chunk) {
      chunks_[span.slot] = pack<Storage<T>>(change(span, chunk));
    });
    return *this;
  }

  // Becomes `chunk` there, as it is stored in `line`.
  MORTAR_DEVICE void rewrite(const Line<Aligned>& line, Span<Aligned> span, const Chunk& chunk) {
    line.store<T>(span, chunk);
    chunks_[span.slot] = pack<Storage<T>>(kIsMixed<T> ? rounded<T>(line.dtype, chunk) : chunk);
  }

  // The same for every change(span, chunk).
  template <class Change>
  MORTAR_DEVICE void rewrite(const Line<Aligned>& line, const Change& change) {
    for_each(
        [&](Span<Aligned> span, const Chunk& chunk) { rewrite(line, span, change(span, chunk)); });
  }

 private:
  Walk<Aligned> walk_;
  Packed<Storage<T>> chunks_[kChunks];
};

template <class Source, class Change>
struct Mapped {
  using Layout = typename Source::Layout;
  static constexpr bool kHeld = false;

  template <class Visit>
  MORTAR_DEVICE void for_each(const Visit& visit) const {
    source.for_each(
        [&](Span<Layout> span, const Chunk& chunk) { visit(span, change(span, chunk)); });
  }
  MORTAR_DEVICE void keep_packed() { source.keep_packed(); }
  MORTAR_DEVICE Mapped along(const Walk<Layout>& walk) const {
    return {source.along(walk), change};
  }

  Source source;
  Change change;
};

// A streamed row of produce(span), which loads what it needs.
template <class L, class Produce>
struct Produced {
  using Layout = L;
  static constexpr bool kHeld = false;

  template <class Visit>
  MORTAR_DEVICE void for_each(const Visit& visit) const {
#pragma unroll 1
    for (Walk<L> rest = walk; rest.first < rest.end; rest.first += rest.step)
      visit(rest.span(0), produce(rest.span(0)));
  }
  MORTAR_DEVICE void keep_packed() const {}
  MORTAR_DEVICE Produced along(const Walk<L>& other) const { return {other, produce}; }

  Walk<L> walk;
  Produce produce;
};

template <class L, class Produce>
MORTAR_DEVICE Produced<L, Produce> produced(const Walk<L>& walk, const Produce& produce) {
  return {walk, produce};
}

template <class T, class L, class Row>
MORTAR_DEVICE void store_all(const Line<L>& line, const Row& row) {
  row.for_each([&](Span<L> span, const Chunk& chunk) { line.template store<T>(span, chunk); });
}

// It has Held's functions, and no empty chunks. A later pass finds a row in the second-level cache.
template <class L, class T = Mixed, int kInFlight = 1>
class Streamed {
 public:
  using Layout = L;
  using Type = T;
  static constexpr bool kHeld = false;
  static constexpr int kSlots = 1;

  MORTAR_DEVICE Streamed(const Line<L>& line, const Walk<L>& walk) : line_(line), walk_(walk) {}

  MORTAR_DEVICE void keep_packed() const {}
  MORTAR_DEVICE Streamed along(const Walk<L>& walk) const { return {line_, walk}; }

  MORTAR_DEVICE Chunk operator[](Span<L> span) const { return line_.template load<T>(span); }

  template <class Visit>
  MORTAR_DEVICE void for_each(const Visit& visit) const {
#pragma unroll 1
    for (Walk<L> rest = walk_; rest.first < rest.end; rest.first += kInFlight * rest.step) {
      if constexpr (kInFlight > 1) {
        Held<T, kInFlight>(line_, rest).for_each([&](Span<L> span, const Chunk& chunk) {
          if (span.count > 0) visit(Span<L>{span.column}, chunk);
        });
      } else {
        const auto left = std::is_same_v<L, Aligned> ? kChunk : rest.end - rest.first;
        const Span<L> span{rest.first, static_cast<int>(left < kChunk ? left : kChunk)};
        visit(span, (*this)[span]);
      }
    }
  }

  template <class Change>
  MORTAR_DEVICE Mapped<Streamed, Change> map(const Change& change) const {
    return {*this, change};
  }

  template <class Change>
  MORTAR_DEVICE void rewrite(const Line<L>& line, const Change& change) {
    for_each([&](Span<L> span, const Chunk& chunk) {
      line.template store<T>(span, change(span, chunk));
    });
    line_ = line;
  }

 private:
  Line<L> line_;
  Walk<L> walk_;
};

using Wide = Streamed<Aligned, Mixed, 2>;

// A weight, a bias or dsum, beside a row. Where it is sure to have a held row's type, it is held
// too, so that its loads are in flight together. Otherwise each chunk is loaded when it is used.
template <class Row>
class Operand {
 public:
  using L = typename Row::Layout;

  MORTAR_DEVICE Operand(Options options, Option which, const Line<L>& given, const Walk<L>& walk)
      : line(given),
        is_held_(Row::kHeld && options.never(kOtherTypes)),
        row_(given, walk.only_if(is_held_ && options.has(which))) {}

  MORTAR_DEVICE void keep_packed() { row_.keep_packed(); }
  MORTAR_DEVICE Chunk operator[](Span<L> span) const {
    return is_held_ ? row_[span] : line.template load<Mixed>(span);
  }

  Line<L> line;

 private:
  bool is_held_;
  Row row_;
};

}  // namespace mortar::cuda
