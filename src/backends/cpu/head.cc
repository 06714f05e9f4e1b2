// The head pipeline:  per token: angles;  per head: load -> rotate -> store
#include <cstdlib>
#include <numeric>

#include "backends/cpu/angles.h"
#include "backends/cpu/pipelines.h"

namespace mortar::cpu {
namespace {

class Rotator {
 public:
  Rotator(const Kernels& kernels, const core::HeadTask& task)
      : kernels_(kernels),
        task_(task),
        width_(task.grid.columns.count),
        heads_(task.grid.rows.shape[task.grid.rows.rank - 1]),
        in_place_(task.x.data == task.out.data),
        angles_(kernels, task),
        x_(kernels, task.grid, task.x, task.x.dtype),
        out_(kernels, task.grid, task.out,
             std::gcd(width_, task.pairing == Pairing::quarter ? task.pairs / 2 : task.pairs),
             in_place_) {
    const bool staged = !writes_natively(task.x.dtype, task.out.dtype) || saves_input();
    band_rows_ = rows_per_band(width_, staged ? kTileElements : std::min(x_.reach(), out_.reach()));
  }

  void run(int64_t begin, int64_t end) {
    if (width_ > kTileElements) {
      for (int64_t row = begin; row < end; ++row) rotate_wide(row);
      return;
    }
    const core::Axes& rows = task_.grid.rows;
    const int64_t token_run = rows.shape[rows.rank - 2];
    const bool tokens_are_nearer =
        heads_ == 1 ||
        (token_run > 1 && std::abs(task_.x.row_strides[rows.rank - 2]) < std::abs(head_stride()));
    while (begin < end) {
      const int64_t heads = std::min(heads_ - begin % heads_, end - begin);
      if (heads < heads_ || !tokens_are_nearer) {
        rotate_token(begin, heads);
        begin += heads;
        continue;
      }
      const int64_t tokens =
          std::min({(end - begin) / heads_, token_run - begin / heads_ % token_run,
                    angles_.capacity(), band_rows_});
      rotate_tokens(begin, tokens);
      begin += tokens * heads_;
    }
  }

 private:
  // Whether results would land on columns that have not been read yet.
  bool saves_input() const { return in_place_ && task_.pairing == Pairing::interleave_half; }
  int64_t head_stride() const { return task_.x.row_strides[task_.grid.rows.rank - 1]; }

  // Tiles run along one token's heads, as in BSHD.
  void rotate_token(int64_t row, int64_t heads) {
    Rotation rotation = angles_.load(row, 1, {0, task_.pairs});
    rotation.stride = 0;
    for (int64_t head = 0; head < heads; head += band_rows_) {
      rotate({row + head, 0, {std::min(band_rows_, heads - head), width_}}, rotation);
    }
  }

  // Tiles run along one head's tokens, as in BHSD.
  void rotate_tokens(int64_t row, int64_t tokens) {
    const Rotation rotation = angles_.load(row, tokens, {0, task_.pairs});
    for (int64_t head = 0; head < heads_; ++head) {
      rotate({row + head, 0, {tokens, width_}, 1}, rotation);
    }
  }

  void rotate(const Block& block, const Rotation& rotation) {
    Tile x = x_.read(block, Pass::only);
    Scratch<> scratch;
    if (saves_input()) {
      const Tile saved = scratch.tile(x.dtype, width_);
      copy(kernels_, x, saved, block.extent);
      x = saved;
    }
    const Extent rotated{block.extent.rows, 2 * task_.pairs};
    out_.write(block, [&](const Tile& out) {
      write_through(kernels_, x.dtype, out, rotated,
                    [&](const Tile& native) { kernels_.rotate(x, native, rotated, rotation); });
      if (rotated.columns == width_) return;
      copy(kernels_, x.from(0, rotated.columns), out.from(0, rotated.columns),
           {rotated.rows, width_ - rotated.columns});
    });
  }

  // A head wider than a tile is turned a piece at a time.
  void rotate_wide(int64_t row) {
    const int64_t pairs = task_.pairs;
    Pairing pairing = task_.pairing;
    if (saves_input()) {
      core::unzip(task_.grid, task_.x, row, pairs);
      pairing = Pairing::half;
    }
    Scratch<> before;
    Scratch<> after;
    for_each_piece(pairing, pairs, [&](Piece piece) {
      const Extent extent{1, 2 * piece.pairs};
      const Tile x = before.tile(task_.x.dtype, extent.columns);
      const Tile y = after.tile(DType::f32, extent.columns);
      piece.for_each_run(core::read_columns(pairing, pairs, piece.first), pairs,
                         [&](int64_t column, int64_t at, int64_t count) {
                           x_.load({row, column, {1, count}}, x.from(0, at));
                         });
      Rotation rotation = angles_.load(row, 1, piece);
      rotation.pairing = pairing == Pairing::quarter ? Pairing::half : pairing;
      kernels_.rotate(x, y, extent, rotation);
      piece.for_each_run(core::written_columns(pairing, pairs, piece.first), pairs,
                         [&](int64_t column, int64_t at, int64_t count) {
                           out_.store(y.from(0, at), {row, column, {1, count}});
                         });
    });
    for_each_block({row, 2 * pairs, {1, width_ - 2 * pairs}}, kTileElements,
                   [&](const Block& block) { out_.store(x_.read(block), block); });
  }

  const Kernels& kernels_;
  const core::HeadTask& task_;
  int64_t width_;
  int64_t heads_;
  bool in_place_;
  AngleCache angles_;
  Reader x_;
  Writer out_;
  int64_t band_rows_;
};

}  // namespace

void run(const Kernels& kernels, const core::HeadTask& task, int64_t begin, int64_t end) {
  Rotator(kernels, task).run(begin, end);
}

}  // namespace mortar::cpu
