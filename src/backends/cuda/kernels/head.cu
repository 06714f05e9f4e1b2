// per token: angles;  per head: load -> [normalise] -> rotate -> store -> [cache slot]
//
// A block takes consecutive heads of q, k and v. It forms their tokens' angles once, in shared
// memory, while the heads' loads are in flight. Each head is read once and written once.
#include "backends/cuda/kernels/kv_cache.cuh"
#include "backends/cuda/kernels/norm.cuh"
#include "backends/cuda/kernels/rope.cuh"
#include "backends/cuda/token_memory.h"

namespace mortar::cuda {

template <class T>
class TokenBlock {
 public:
  using Element = Storage<T>;
  using Row = Held<T, kRowChunks>;

  MORTAR_DEVICE TokenBlock(const TokenParams& params, Options options)
      : p_(params),
        o_(options),
        team_(params.teams.size, options.has(kSubWarp)),
        memory_(params, blockDim.x, sizeof(Element)) {}

  MORTAR_DEVICE void run() {
    const uint32_t first_row = blockIdx.x * team_.per_block();
    const uint32_t row = first_row + team_.in_block();
    team_.idle = row >= static_cast<uint32_t>(p_.teams.count);  // it still helps with the angles
    const auto [token, part, head] = locate(team_.idle ? first_row : row);
    const Heads<Aligned>& heads = p_.parts[part];
    const Place<Aligned> at(heads.grid, token * heads.count + head, o_);
    const Walk<Aligned> walk(team_, 0, heads.width);
    if (may_start_early()) Row::prefetch(at.line(heads.x), walk);
    wait_for_earlier_kernels();
    Row x(at.line(heads.x), walk);

    Token indices;
    if (o_.has(kIndices)) {
      indices.read_slot(p_.slots, place_of(token), p_.faults);
      indices.check_id(p_.rotation, place_of(token), p_.faults);
    }
    const uint32_t first_token = p_.heads.quotient(first_row);
    fill_tables(first_token);
    const bool rotates = !o_.has(kIndices) || heads.out;  // v does not
    if (o_.has(kNormalizes)) normalize_head(heads, at, walk, rotates, x);
    if (!o_.has(kHalves | kNeighbours)) {
      x.for_each([&](Span<Aligned> span, const Chunk&) {
        store_packed(shared_row() + span.slot * blockDim.x * kChunk + team_.lane * kChunk,
                     x.packed(span));
      });
    }
    __syncthreads();
    if (team_.idle) return;

    if (rotates && indices.is_refused) [[unlikely]] {
      x.rewrite(at.output(heads.out), [](Span<Aligned>, const Chunk&) { return all(kNaN); });
    } else if (rotates) {
      const Row before = x;
      const Line<Aligned> out = at.output(heads.out);
#pragma unroll
      for (const int slot : {0, 2, 1, 3}) {  // halves that are rotated together follow each other
        x.rewrite(out, walk.span(slot),
                  rotate_chunk(token - first_token, heads.x.dtype, before, walk.span(slot)));
      }
    }
    if (indices.slot < 0 || !p_.caches[part].view) return;
    const CacheWriter<Aligned> cache(p_.caches[part], at, indices.slot * heads.count + head,
                                     p_.faults);
    x.for_each([&](Span<Aligned> span, const Chunk& chunk) { cache.write(span, chunk); });
  }

 private:
  struct Location {
    uint32_t token;
    int part;
    int head;
  };

  MORTAR_DEVICE Location locate(uint32_t row) const {
    const uint32_t token = p_.heads.quotient(row);
    const auto head = static_cast<int>(row - token * p_.heads.size);
    const int first_k = p_.parts[0].count;
    const int first_v = first_k + p_.parts[1].count;
    if (head < first_k) return {token, 0, head};
    return head < first_v ? Location{token, 1, head - first_k} : Location{token, 2, head - first_v};
  }

  struct Sources {
    uint16_t own;
    uint16_t partner;
  };

  template <class Value>
  MORTAR_DEVICE static Value* shared(int offset) {
    return reinterpret_cast<Value*>(reinterpret_cast<std::byte*>(shared_memory) + offset);
  }
  MORTAR_DEVICE float* cosines(int token) const {
    return shared<float>(0) + 2 * token * memory_.pitch;
  }
  MORTAR_DEVICE Sources* sources() const { return shared<Sources>(memory_.sources); }

  // The block's chunks lie in the order of slot and thread, so that no two lanes share a bank.
  MORTAR_DEVICE Element* shared_row() const {
    return shared<Element>(memory_.rows) + (threadIdx.x - team_.lane) * kChunk;
  }
  MORTAR_DEVICE uint16_t in_shared_row(int64_t column) const {
    const int within = static_cast<int>(column) & (team_.size * kChunk - 1);
    const int slot = static_cast<int>(column) >> (31 - __clz(team_.size * kChunk));
    return static_cast<uint16_t>(slot * blockDim.x * kChunk + within);
  }

  MORTAR_DEVICE Place<Aligned> place_of(uint32_t token) const {
    return {p_.parts[0].grid, token * p_.parts[0].count, o_};
  }

  // By the column that is written. A stepwise call's parts all have one dtype.
  MORTAR_DEVICE void fill_tables(uint32_t first_token) const {
    const auto end =
        min((blockIdx.x + 1) * team_.per_block(), static_cast<uint32_t>(p_.teams.count));
    const uint32_t pairs = p_.rotation.pairs;
    const uint32_t tokens = p_.heads.quotient(end - 1) + 1 - first_token;
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < tokens * pairs; i += blockDim.x) {
      const uint32_t token = p_.pairs.quotient(i);
      const auto [from, to, a, b] =
          pair_rotation(p_.rotation, o_, p_.spectrum, place_of(first_token + token),
                        p_.parts[0].x.dtype, static_cast<int>(i - token * pairs));
      float* cos = cosines(static_cast<int>(token));
      float* sin = cos + memory_.pitch;
      cos[to.a] = a.cos;
      sin[to.a] = a.sin;
      cos[to.b] = b.cos;
      sin[to.b] = b.sin;
      if (token > 0 || o_.has(kHalves | kNeighbours)) continue;
      sources()[to.a] = {in_shared_row(from.a), in_shared_row(from.b)};
      sources()[to.b] = {in_shared_row(from.b), in_shared_row(from.a)};
    }
  }

  // v is measured too, which keeps its warp in lockstep.
  MORTAR_DEVICE void normalize_head(const Heads<Aligned>& heads, const Place<Aligned>& at,
                                    const Walk<Aligned>& walk, bool wanted, Row& x) const {
    const auto apply = [&](const Measure& measure, const auto& affine) {
      x.map([&](Span<Aligned> span, const Chunk& chunk) {
        const Chunk y = normalize(p_.rule, o_, measure, affine, span, chunk);
        return kIsMixed<T> ? rounded<T>(heads.x.dtype, y) : y;
      });
    };
    const Line<Aligned> weight = at.line(heads.weight);
    const DType dtype = heads.x.dtype;
    Measure measure;
    const bool measured = measure_in_f32(p_.rule, o_, team_, x, measure);
    if (!wanted || team_.idle) return;
    if (measured) [[likely]] {
      x.keep_packed();
      return apply(measure,
                   Affine<Row>{{o_, kWeight, weight, walk}, {o_, kBias, {}, walk}, dtype, dtype});
    }
    using Again = Streamed<Aligned, T>;
    const Again again(at.line(heads.x), walk);
    measure = measure_of(p_.rule, moments_in_f64(p_.rule, o_, team_.apart(), again));
    x = Row(at.line(heads.x), walk);  // so its registers were free meanwhile
    apply(measure, Affine<Again>{{o_, kWeight, weight, walk}, {o_, kBias, {}, walk}, dtype, dtype});
  }

  MORTAR_DEVICE Chunk rotate_chunk(uint32_t token, DType x_dtype, const Row& row,
                                   Span<Aligned> span) const {
    const Chunk x = row[span];
    const int column = span.column;
    const int rotated = 2 * p_.rotation.pairs - column;
    if (!o_.has(kHalves) && rotated <= 0) return x;
    Chunk own = x;
    Chunk partner = make_chunk([&](int i) { return x[i ^ 1]; });
    if (o_.has(kHalves)) {
      partner = row[{.slot = span.slot ^ kRowChunks / 2}];
    } else if (o_.has(kScattered)) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        if (i >= rotated) break;
        const Sources from = sources()[column + i];
        own[i] = static_cast<float>(shared_row()[from.own]);
        partner[i] = static_cast<float>(shared_row()[from.partner]);
      }
    } else if (!o_.has(kNeighbours)) {
      partner = unpack(load_packed<Element>(shared_row() + sources()[column].partner));
    }
    const float* cos = cosines(static_cast<int>(token)) + column;
    const Chunk y = rotate<T>(o_, x_dtype, own, unpack(load_packed<float>(cos)), partner,
                              unpack(load_packed<float>(cos + memory_.pitch)));
    if (!o_.has(kPartialRotation) || rotated >= kChunk) return y;
    return make_chunk([&](int i) { return i < rotated ? y[i] : x[i]; });
  }

  const TokenParams& p_;
  const Options o_;
  Team team_;
  const TokenMemory memory_;
};

template <class T>
MORTAR_DEVICE void run_tokens(const TokenParams& params, Options options) {
  TokenBlock<T>(params, options).run();
}

MORTAR_16_BIT_KERNELS(rope, TokenParams, 72, run_tokens)
MORTAR_16_BIT_KERNELS(table_rope, TokenParams, 72, run_tokens)
MORTAR_16_BIT_KERNELS(norm_rope, TokenParams, 80, run_tokens)
MORTAR_16_BIT_KERNELS(head, TokenParams, 96, run_tokens)
MORTAR_KERNEL(head_f32, TokenParams, 128, run_tokens<float>)
MORTAR_KERNEL(head_mixed, TokenParams, 128, run_tokens<Mixed>)

}  // namespace mortar::cuda
