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

  MORTAR_DEVICE Walk(const Team& team, Index begin, Index last)
      : first(begin + team.lane * kChunk), step(team.size * kChunk), end(last) {}

  // The first kChunks of them, with slots that are known when compiling.
  template <int kChunks, class Visit>
  MORTAR_DEVICE void unrolled(const Visit& visit) const {
#pragma unroll
    for (int slot = 0; slot < kChunks; ++slot) {
      if (first + slot * step < end) visit(Span<L>{first + slot * step, kChunk, slot});
    }
  }

  Index first;
  Index step;
  Index end;
};

template <class T, int kChunks>
class Held {
 public:
  using Layout = Aligned;
  static constexpr bool kHeld = true;

  // All loads are issued before any is used.
  MORTAR_DEVICE Held(const Line<Aligned>& line, const Walk<Aligned>& walk) : walk_(walk) {
    with_type<T>(line.dtype, [&](auto type) {
      using Type = decltype(type);
      const auto* row = reinterpret_cast<const Type*>(line.row);
      Packed<Type> loaded[kChunks]{};
      walk.unrolled<kChunks>(
          [&](Span<Aligned> span) { loaded[span.slot] = load_packed<Type>(row + span.column); });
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

  MORTAR_DEVICE Chunk operator[](Span<Aligned> span) const {
    Packed<Storage<T>> chunk = chunks_[span.slot];
    if constexpr (sizeof(Storage<T>) < sizeof(float)) {
      for (uint32_t& word : chunk.words) word = afresh(word);
    }
    return unpack(chunk);
  }
  MORTAR_DEVICE const Packed<Storage<T>>& packed(Span<Aligned> span) const {
    return chunks_[span.slot];
  }

  template <class Visit>
  MORTAR_DEVICE void for_each(const Visit& visit) const {
    walk_.unrolled<kChunks>([&](Span<Aligned> span) { visit(span, (*this)[span]); });
  }

  // The row of change(span, chunk), which must be exact in T. This one is spent.
  template <class Change>
  MORTAR_DEVICE const Held& map(const Change& change) {
    for_each([&](Span<Aligned> span, const Chunk& chunk) {
      chunks_[span.slot] = pack<Storage<T>>(change(span, chunk));
    });
    return *this;
  }

  // Becomes the row of change(span, chunk), as it is stored in `line`.
  template <class Change>
  MORTAR_DEVICE void rewrite(const Line<Aligned>& line, const Change& change) {
    map([&](Span<Aligned> span, const Chunk& chunk) {
      const Chunk changed = change(span, chunk);
      line.store<T>(span, changed);
      return kIsMixed<T> ? rounded<T>(line.dtype, changed) : changed;
    });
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
  MORTAR_DEVICE Mapped along(const Walk<Layout>& walk) const {
    return {source.along(walk), change};
  }

  Source source;
  Change change;
};

// It has Held's functions. A later pass finds a row in the second-level cache.
template <class L, int kInFlight = 1>
class Streamed {
 public:
  using Layout = L;
  static constexpr bool kHeld = false;

  MORTAR_DEVICE Streamed(const Line<L>& line, const Walk<L>& walk) : line_(line), walk_(walk) {}

  MORTAR_DEVICE Streamed along(const Walk<L>& walk) const { return {line_, walk}; }

  MORTAR_DEVICE Chunk operator[](Span<L> span) const { return line_.template load<Mixed>(span); }

  template <class Visit>
  MORTAR_DEVICE void for_each(const Visit& visit) const {
#pragma unroll 1
    for (Walk<L> rest = walk_; rest.first < rest.end; rest.first += kInFlight * rest.step) {
      if constexpr (kInFlight > 1) {
        Held<Mixed, kInFlight>(line_, rest).for_each(visit);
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
      line.template store<Mixed>(span, change(span, chunk));
    });
    line_ = line;
  }

 private:
  Line<L> line_;
  Walk<L> walk_;
};

using Wide = Streamed<Aligned, 2>;

}  // namespace mortar::cuda
