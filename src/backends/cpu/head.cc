// The head pipeline:  per token: angles;  per head: load -> [normalise] -> rotate -> store ->
// [cache]
#include <cstdlib>
#include <numeric>
#include <span>

#include "backends/cpu/angles.h"
#include "backends/cpu/kv_cache.h"
#include "backends/cpu/norm.h"
#include "backends/cpu/optional.h"
#include "backends/cpu/pipelines.h"

namespace mortar::cpu {
namespace {

class Rotator {
 public:
  Rotator(const Kernels& kernels, const core::HeadTask& task, AngleCache& angles)
      : kernels_(kernels),
        task_(task),
        width_(task.grid.columns.count),
        heads_(task.heads()),
        saves_input_(task.x.data == task.out.data && task.pairing == Pairing::interleave_half),
        angles_(angles),
        x_(kernels, task.grid, task.x, task.x.dtype),
        out_(kernels, task.grid, task.out,
             std::gcd(width_, task.pairing == Pairing::quarter ? task.pairs / 2 : task.pairs),
             !task.read_back && should_bypass(task.grid, task.out, {&task.x})) {
    if (task.norm) norm_.emplace(kernels, task.grid, *task.norm, x_, task.x.dtype);
    int64_t max_elements = std::min(x_.max_elements(), out_.max_elements());
    if (norm_)
      max_elements =
          std::min({max_elements, norm_->max_elements(), Heads::kBytes / size_of(task.x.dtype)});
    if (!writes_natively(task.x.dtype, task.out.dtype) || saves_input_)
      max_elements = kTileElements;
    band_rows_ = rows_per_band(width_, max_elements);
    choose_order();
    if (norm_ && heads_ > 0 && can_fuse_norm()) load_weight();
  }

  // How many of the tokens [token, end) to form angles for at once.
  int64_t tokens_together(int64_t token, int64_t end) const {
    if (end - token == 1) return 1;
    return std::min({end - token, token_run_ - token % token_run_, max_tokens_});
  }

  void run(int64_t begin, int64_t end) {
    if (width_ > kTileElements) {
      for (int64_t row = begin; row < end; ++row) rotate_wide(row);
      return;
    }
    while (begin < end) {
      const int64_t token = begin / heads_;
      const int64_t heads = std::min((token + 1) * heads_, end) - begin;
      const int64_t tokens = heads < heads_ ? 1 : tokens_together(token, end / heads_);
      const Rotation rotation = angles_.load(token, tokens, {0, task_.pairs});
      if (along_tokens_ && heads == heads_) {
        rotate_along_tokens(begin, tokens, rotation);
      } else {
        rotate_along_heads(begin, tokens, heads, rotation);
      }
      begin += tokens * heads;
    }
  }

 private:
  using Heads = Scratch<2048>;

  void choose_order() {
    const int token_axis = task_.grid.rows.rank - 2;
    const int64_t token_stride = task_.x.row_strides[token_axis];
    token_run_ = task_.grid.rows.shape[token_axis];
    if (token_run_ == 1 || heads_ == 0) return;
    const auto has_near_tokens = [&](const core::View& view) {
      return std::abs(view.row_strides[token_axis]) < std::abs(view.row_strides[token_axis + 1]);
    };
    along_tokens_ =
        heads_ == 1 || has_near_tokens(task_.x) || (!task_.out.dense && has_near_tokens(task_.out));
    const auto is_even = [&](const core::View& view) {
      return !view || view.row_strides[token_axis] == heads_ * view.row_strides[token_axis + 1];
    };
    const bool even =
        is_even(task_.x) && is_even(task_.out) && (!norm_ || is_even(task_.norm->weight));
    if (even) band_tokens_ = std::max<int64_t>(band_rows_ / heads_, 1);
    // The caches are written from k's results, which should not have left the processor's by then.
    const int64_t near = std::max<int64_t>(2 * kBandElements / (heads_ * width_), 1);
    max_tokens_ = std::min(angles_.capacity(), along_tokens_ ? band_rows_ : near);
    // A slice of a packed projection goes on a token later, not after its last head.
    if (!along_tokens_ && !even && heads_ * width_ <= 2 * kBandElements) x_.lead_by(token_stride);
  }

  bool can_fuse_norm() const {
    const core::View& weight = task_.norm->weight;
    const auto is_shared = [](int64_t stride) { return stride == 0; };
    return task_.pairing == Pairing::half && width_ <= kTileElements &&
           task_.out.dtype == task_.x.dtype && task_.positions && !task_.transposed &&
           task_.norm->round_before_weight == task_.round_each_step && weight &&
           std::ranges::all_of(weight.row_strides, is_shared);
  }

  void load_weight() {
    Scratch<> scratch;
    const Block row{0, 0, {1, width_}};
    const Tile given = Operand(kernels_, task_.grid, task_.norm->weight).gather(row, scratch);
    angles_.widen(given, weight_.tile(DType::f32, width_), {1, 2 * task_.pairs});
    if (const float offset = task_.norm->weight_offset; offset != 0) {
      for (float& weight : std::span(weight_.floats, 2 * task_.pairs)) weight += offset;
    }
    fuses_norm_ = true;
  }

  // Tiles run along the heads, as in BSHD, and on into the next token's where they lie evenly.
  void rotate_along_heads(int64_t row, int64_t tokens, int64_t heads, Rotation rotation) {
    rotation.heads = heads;
    for (int64_t token = 0; token < tokens; token += band_tokens_) {
      const int64_t rows = std::min(band_tokens_, tokens - token) * heads;
      for (int64_t done = 0; done < rows; done += band_rows_) {
        rotate({row + token * heads + done, 0, {std::min(band_rows_, rows - done), width_}},
               rotation.from_token(token));
      }
    }
  }

  // Tiles run along one head's tokens, as in BHSD.
  void rotate_along_tokens(int64_t row, int64_t tokens, const Rotation& rotation) {
    for (int64_t head = 0; head < heads_; ++head)
      rotate({row + head, 0, {tokens, width_}, 1}, rotation);
  }

  // Normalising really stores the heads in x's dtype, as a separate call would (N8).
  void load(const Block& block, const Tile& to) {
    norm_ ? norm_->write(block, to) : x_.load(block, to);
  }

  void rotate(const Block& block, const Rotation& rotation) {
    Heads scratch;
    Tile x = scratch.tile(task_.x.dtype, width_);
    if (norm_) norm_->begin(block);
    const Extent rotated{block.extent.rows, 2 * task_.pairs};
    if (fuses_norm_ && norm_->f64_rows() == 0) {
      return out_.write(block, [&](const Tile& out) {
        kernels_.normalize_and_rotate(x_.read(block, Pass::second), out, rotated,
                                      {norm_->scales(), weight_.floats}, rotation);
        if (rotated.columns == width_) return;
        norm_->write(block.columns(rotated.columns, width_ - rotated.columns),
                     out.from(0, rotated.columns));
      });
    }
    if (norm_ || saves_input_) {
      load(block, x);
    } else {
      x = x_.read(block, Pass::only);
    }
    out_.write(block, [&](const Tile& out) {
      write_through(kernels_, x.dtype, out, rotated,
                    [&](const Tile& native) { kernels_.rotate(x, native, rotated, rotation); });
      if (rotated.columns == width_) return;
      copy(kernels_, x.from(0, rotated.columns), out.from(0, rotated.columns),
           {rotated.rows, width_ - rotated.columns});
    });
  }

  // A head wider than a tile is rotated a range of pairs at a time. If the results would land on
  // columns that are still to be read, they go where they came from, and are sorted afterwards.
  void rotate_wide(int64_t row) {
    const int64_t pairs = task_.pairs;
    const Pairing pairing = saves_input_ ? Pairing::interleave : task_.pairing;
    if (norm_) norm_->begin({row, 0, {1, width_}});
    Scratch<> before;
    Scratch<> after;
    const Tile x = before.tile(task_.x.dtype, kTileElements);
    const Tile y = after.tile(DType::f32, kTileElements);
    for_each_pair_range(pairing, pairs, [&](PairRange range) {
      core::ColumnPair from = core::read_columns(pairing, pairs, range.first);
      core::ColumnPair to = core::written_columns(pairing, pairs, range.first);
      if (task_.transposed) std::swap(from, to);
      range.for_each_run(from, pairs, [&](int64_t column, int64_t at, int64_t count) {
        load({row, column, {1, count}}, x.from(0, at));
      });
      Rotation rotation = angles_.load(row / heads_, 1, range);
      rotation.pairing = pairing == Pairing::quarter ? Pairing::half : pairing;
      kernels_.rotate(x, y, {1, 2 * range.pairs}, rotation);
      range.for_each_run(to, pairs, [&](int64_t column, int64_t at, int64_t count) {
        out_.store(y.from(0, at), {row, column, {1, count}});
      });
    });
    if (saves_input_) core::unzip(task_.grid, task_.out, row, pairs);
    for_each_block({row, 2 * pairs, {1, width_ - 2 * pairs}}, kTileElements,
                   [&](const Block& block) {
                     load(block, x);
                     out_.store(x, block);
                   });
  }

  const Kernels& kernels_;
  const core::HeadTask& task_;
  int64_t width_;
  int64_t heads_;
  bool saves_input_;  // results would land on columns that have not been read yet
  AngleCache& angles_;
  Reader x_;
  Writer out_;
  Optional<Normalizer> norm_;
  int64_t band_rows_;
  int64_t token_run_;
  int64_t max_tokens_ = 1;
  int64_t band_tokens_ = 1;
  bool along_tokens_ = false;
  bool fuses_norm_ = false;
  Scratch<kTileElements + kSlack> weight_;
};

}  // namespace

void run(const Kernels& kernels, const core::HeadTask& task, int64_t begin, int64_t end) {
  AngleCache angles(kernels, task);
  Rotator(kernels, task, angles).run(begin, end);
}

void run(const Kernels& kernels, const core::QkvTask& task, int64_t begin, int64_t end) {
  // k takes q's angles, unless they may have been rounded to another dtype, or differ in order.
  AngleCache q_angles(kernels, task.q);
  AngleCache k_angles(kernels, task.k);
  const bool shares = task.q.x.dtype == task.k.x.dtype && q_angles.deals() == k_angles.deals() &&
                      task.q.heads() > 0;
  Rotator q(kernels, task.q, q_angles);
  Rotator k(kernels, task.k, shares ? q_angles : k_angles);

  CacheWriter caches(kernels, task.caches, should_bypass(task.q.grid, task.q.out));

  for (int64_t token = begin; token < end;) {
    const int64_t next = token + (task.q.heads() > 0 ? q : k).tokens_together(token, end);
    q.run(token * task.q.heads(), next * task.q.heads());
    k.run(token * task.k.heads(), next * task.k.heads());
    while (token < next) caches.write(token++);
  }
}

}  // namespace mortar::cpu
