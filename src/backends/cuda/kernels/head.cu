// per token: angles;  per head: load -> [normalise] -> rotate -> store -> [cache slot]
//
// A block takes consecutive heads of q, k and v. It forms their tokens' angles once, in shared
// memory, while the heads' loads are in flight. Each head is read once and written once.
#include "backends/cuda/kernels/cache.cuh"
#include "backends/cuda/kernels/norm.cuh"
#include "backends/cuda/kernels/rope.cuh"
#include "backends/cuda/token_memory.h"

namespace mortar::cuda {

template <class T>
class TokenBlock {
 public:
  using Element = Storage<T>;
  using Row = Held<T, kRowChunks>;

  MORTAR_DEVICE explicit TokenBlock(const TokenParams& params)
      : p_(params), team_(params.teams.size), memory_(params, blockDim.x, sizeof(Element)) {}

  MORTAR_DEVICE void run() const {
    // A team past the end still helps with the angles, and loads nothing.
    const bool has_row = team_.index() < p_.teams.count;
    const auto row = static_cast<uint32_t>(has_row ? team_.index() : 0);
    const uint32_t token = row / p_.heads;
    auto head = static_cast<int>(row - token * p_.heads);
    int part = 0;
    while (head >= p_.parts[part].count) head -= p_.parts[part++].count;
    const Heads<Aligned>& heads = p_.parts[part];
    const Place<Aligned> at(heads.grid, token * heads.count + head);
    Row x(at.line(heads.x), {team_, 0, has_row ? heads.width : 0});

    const uint32_t first_token = blockIdx.x * team_.per_block() / p_.heads;
    fill_tables(first_token);
    __syncthreads();
    if (!has_row) return;

    Token indices;
    if (p_.slots.view || p_.rotation.ids) {
      indices.read_slot(p_.slots, place_of(token), p_.faults);
      indices.check_id(p_.rotation, place_of(token), p_.faults);
    }
    if (heads.normalizes) normalize_head(heads, at, x);
    if (heads.out && p_.partner != Partner::neighbour) {
      x.for_each([&](Span<Aligned> span, const Chunk&) {
        store_packed(shared_row() + span.slot * blockDim.x * kChunk + team_.lane * kChunk,
                     x.packed(span));
      });
      team_.sync();
    }
    if (heads.out) {
      x.rewrite(at.line(heads.out), [&](Span<Aligned> span, const Chunk& own) {
        if (indices.is_refused) return all(kNaN);
        return turn_chunk(token - first_token, heads.x.dtype, span.column, own);
      });
    }
    if (!p_.caches[part].view || indices.slot < 0) return;
    const CacheWriter<Aligned> cache(p_.caches[part], at, indices.slot * heads.count + head,
                                     p_.faults);
    x.for_each([&](Span<Aligned> span, const Chunk& chunk) { cache.write(span, chunk); });
  }

 private:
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
    return {p_.parts[0].grid, token * p_.parts[0].count};
  }

  // By the column that is written. A stepwise call's parts all have one dtype.
  MORTAR_DEVICE void fill_tables(uint32_t first_token) const {
    const auto end =
        min((blockIdx.x + 1) * team_.per_block(), static_cast<uint32_t>(p_.teams.count));
    const uint32_t pairs = p_.rotation.pairs;
    const uint32_t tokens = (end - 1) / p_.heads + 1 - first_token;
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < tokens * pairs; i += blockDim.x) {
      const uint32_t token = i / pairs;
      const auto [from, to, a, b] =
          turn_of(p_.rotation, p_.spectrum, place_of(first_token + token), p_.parts[0].x.dtype,
                  static_cast<int>(i - token * pairs));
      float* cos = cosines(static_cast<int>(token));
      float* sin = cos + memory_.pitch;
      cos[to.a] = a.cos;
      sin[to.a] = a.sin;
      cos[to.b] = b.cos;
      sin[to.b] = b.sin;
      if (token > 0) continue;
      sources()[to.a] = {in_shared_row(from.a), in_shared_row(from.b)};
      sources()[to.b] = {in_shared_row(from.b), in_shared_row(from.a)};
    }
  }

  MORTAR_DEVICE void normalize_head(const Heads<Aligned>& heads, const Place<Aligned>& at,
                                    Row& x) const {
    const Measure measure = measure_row<false>(p_.rule, team_, x);
    const Affine<Aligned> affine{at.line(heads.weight), {}, heads.x.dtype, heads.x.dtype};
    x.map([&](Span<Aligned> span, const Chunk& chunk) {
      const Chunk y = normalize<T>(p_.rule, measure, affine, span, chunk);
      return kIsMixed<T> ? rounded<T>(heads.x.dtype, y) : y;
    });
  }

  MORTAR_DEVICE Chunk turn_chunk(uint32_t token, DType x_dtype, int column, const Chunk& x) const {
    const int turned = 2 * p_.rotation.pairs - column;
    if (turned <= 0) return x;
    Chunk own = x;
    Chunk partner = make_chunk([&](int i) { return x[i ^ 1]; });
    if (p_.partner == Partner::in_whole_chunk) {
      partner = unpack(load_packed<Element>(shared_row() + sources()[column].partner));
    } else if (p_.partner == Partner::anywhere) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        if (i >= turned) break;
        const Sources from = sources()[column + i];
        own[i] = static_cast<float>(shared_row()[from.own]);
        partner[i] = static_cast<float>(shared_row()[from.partner]);
      }
    }
    const float* cos = cosines(static_cast<int>(token)) + column;
    const Chunk y = turn<T>(p_.rotation, x_dtype, own, unpack(load_packed<float>(cos)), partner,
                            unpack(load_packed<float>(cos + memory_.pitch)));
    return turned >= kChunk ? y : make_chunk([&](int i) { return i < turned ? y[i] : x[i]; });
  }

  const TokenParams& p_;
  const Team team_;
  const TokenMemory memory_;
};

template <class T>
MORTAR_DEVICE void run_tokens(const TokenParams& params) {
  TokenBlock<T>(params).run();
}

MORTAR_KERNEL(head_f32, TokenParams, 96, run_tokens<float>)
MORTAR_KERNEL(head_f16, TokenParams, 80, run_tokens<__half>)
MORTAR_KERNEL(head_bf16, TokenParams, 80, run_tokens<__nv_bfloat16>)
MORTAR_KERNEL(head_mixed, TokenParams, 96, run_tokens<Mixed>)

}  // namespace mortar::cuda
