#include "call.h"

namespace mortar::fuzz {
namespace {

constexpr int64_t kMaxPairs = 1 << 13;

// All of the head, or some multiple of 4 columns.
int64_t rotary_dim(Call& call, int64_t width) {
  const bool whole = width % 2 == 0 && !call.choose.sometimes();
  return call.choose.integer(whole ? 0 : width / (4 + call.choose.below(5)) * 4);
}

template <class T, class Draw>
const T* one_per_pair(Call& call, int64_t pairs, const Draw& draw) {
  if (pairs <= 0 || pairs > kMaxPairs || !call.choose.sometimes()) return nullptr;
  std::vector<T> values(pairs, draw());
  values[call.choose.below(pairs)] = draw();
  return call.with.keep(values);
}

Rope from_ggml(Call& call, int64_t width) {
  Choices& choose = call.choose;
  const int64_t n_dims = choose.integer(width / 4 * 2 * (1 + choose.below(2)));
  return call.create(
      mortar_rope_from_ggml,
      {.head_dim = width,
       .n_dims = n_dims,
       .mode = static_cast<int32_t>(choose.integer(choose.among({0, 2, 8, 24, 40}))),
       .angles = choose.option(2),
       .sections = {choose.option(9), choose.option(9), choose.option(9), choose.option(9)},
       .n_ctx_orig = choose.integer(4096),
       .freq_base = choose.number(1e4),
       .freq_scale = choose.number(0.25),
       .ext_factor = choose.number(choose.below(2)),
       .attn_factor = choose.number(1),
       .beta_fast = choose.number(32),
       .beta_slow = choose.number(1),
       .freq_factors = one_per_pair<double>(call, width / 2, [&] { return choose.number(2); }),
       .num_freq_factors = width / 2});
}

Rope from_options(Call& call, int64_t width) {
  Choices& choose = call.choose;
  const int64_t rotated = rotary_dim(call, width);
  const int64_t pairs = (rotated != 0 ? rotated : width) / 2;
  return call.create(
      mortar_rope_create,
      {.head_dim = width,
       .rotary_dim = rotated,
       .base = choose.number(1e4),
       .frequencies = one_per_pair<double>(call, pairs, [&] { return choose.number(0.5); }),
       .axes = one_per_pair<int32_t>(call, pairs, [&] { return choose.option(3); }),
       .num_axes = choose.integer(0),
       .gain = call.with.optional<double>(choose.number(1.25)),
       .pairing = choose.option(4),
       .angles = choose.option(2)});
}

// A rope, and the tokens that it turns.
struct Tokens {
  Call& call;
  int64_t width = call.width();
  Rope rope = call.choose.sometimes() ? from_ggml(call, width) : from_options(call, width);
  int32_t layout = call.choose.option(4);
  int64_t batch = layout == MORTAR_LAYOUT_THD ? 1 : call.size();
  int64_t length = call.size();

  Shape with_heads(int64_t heads) const {
    switch (layout) {
      case MORTAR_LAYOUT_BSHD: return {batch, length, heads, width};
      case MORTAR_LAYOUT_BHSD: return {batch, heads, length, width};
      case MORTAR_LAYOUT_SBHD: return {length, batch, heads, width};
      default: return {length, heads, width};
    }
  }

  Tensor positions(Shape shape) const {
    mortar_rope_options settled{sizeof(settled)};
    mortar_rope_describe(rope.get(), &settled, nullptr);
    if (settled.num_axes > 1) shape.insert(shape.begin(), settled.num_axes);
    const auto first = static_cast<double>(call.choose.sometimes() ? call.choose.wild() : 0);
    return call.with.checked(shape, call.index_type(),
                             [&](int64_t i) { return first + static_cast<double>(i); });
  }
  Tensor positions() const {
    return positions(call.choose.often() ? Shape{batch, length} : Shape{length});
  }
};

int32_t rope_rounding(Call& call) {
  return static_cast<int32_t>(call.choose.integer(call.choose.among({0, 2})));
}

template <class Args>
void draw_caches(Call& call, const Tokens& tokens, int64_t heads, Args& args) {
  Choices& choose = call.choose;
  const auto add_cache = [&](Tensor& cache, Tensor& scale) {
    const bool has_codes = choose.often();
    cache =
        call.with.output({choose.integer(2), choose.integer(3), heads, tokens.width},
                         has_codes ? choose.among({MORTAR_FP8_E4M3, MORTAR_FP8_E5M2, MORTAR_INT8})
                                   : call.float_type());
    if (!has_codes || choose.often()) return;
    scale = call.with.checked(call.broadcast({heads}), MORTAR_F32, [](int64_t) { return 0.5; });
  };
  add_cache(args.k_cache, args.k_scale);
  const auto count = static_cast<int64_t>(static_cast<uint64_t>(tokens.batch) * tokens.length);
  args.slots = call.with.checked(choose.often() ? Shape{tokens.batch, tokens.length} : Shape{count},
                                 call.index_type(), [](int64_t i) { return i % 7 - 1; });
  if (!choose.often()) return;
  args.v = call.input(tokens.with_heads(heads));
  add_cache(args.v_cache, args.v_scale);
}

void apply_rope(Call& call) {
  const Shape shape = call.sizes() + call.width();
  mortar_apply_rope_args args{.x = call.input(shape),
                              .rotary_dim = rotary_dim(call, shape.back()),
                              .pairing = call.choose.option(4),
                              .table = call.choose.option(2),
                              .rounding = rope_rounding(call)};
  const int64_t width = (args.rotary_dim != 0 ? args.rotary_dim : shape.back()) /
                        (args.table == MORTAR_TABLE_PAIR ? 2 : 1);
  Shape table = call.broadcast(leading(shape));
  if (call.choose.often()) {
    args.position_ids =
        call.with.checked(table, call.index_type(), [](int64_t i) { return i % 3; });
    table = {call.choose.integer(3)};
  }
  args.cos = call.input(table + width);
  args.sin = call.input(table + width);
  if (call.choose.often()) {
    args.out = call.output(shape, args.x);
    return call.run(mortar_apply_rope, args);
  }
  const Shape summed = call.summed(leading(shape) + width, shape.size() - 1);
  mortar_apply_rope_backward_args backward{.dy = args.x,
                                           .cos = args.cos,
                                           .sin = args.sin,
                                           .position_ids = args.position_ids,
                                           .rotary_dim = args.rotary_dim,
                                           .pairing = args.pairing,
                                           .table = args.table,
                                           .dx = call.maybe_output(shape),
                                           .dcos = call.maybe_output(summed),
                                           .dsin = call.maybe_output(summed)};
  if (backward.dcos != nullptr || backward.dsin != nullptr) backward.x = call.input(shape);
  call.run(mortar_apply_rope_backward, backward);
}
const Operation kApplyRope("apply_rope", apply_rope);

void rope(Call& call) {
  const Tokens tokens{call};
  const Shape shape = tokens.with_heads(call.size());
  mortar_rope_rotate_args args{.rope = tokens.rope.get(),
                               .x = call.input(shape),
                               .positions = tokens.positions(),
                               .layout = tokens.layout,
                               .rounding = rope_rounding(call),
                               .shift = call.choose.option(2)};
  if (call.choose.often()) {
    args.out = call.output(shape, args.x);
    return call.run(mortar_rope_rotate, args);
  }
  call.run(mortar_rope_backward, {.rope = args.rope,
                                  .dy = args.x,
                                  .positions = args.positions,
                                  .layout = args.layout,
                                  .shift = args.shift,
                                  .dx = call.maybe_output(shape)});
}
const Operation kRope("rope", rope);

void rope_tables(Call& call) {
  const Tokens tokens{call};
  mortar_rope_options settled{sizeof(settled)};
  mortar_rope_describe(tokens.rope.get(), &settled, nullptr);
  const Shape shape = call.sizes();
  const int32_t table = call.choose.option(2);
  const int64_t width = settled.rotary_dim / (table == MORTAR_TABLE_PAIR ? 2 : 1);
  call.run(mortar_rope_tables, {.rope = tokens.rope.get(),
                                .positions = tokens.positions(shape),
                                .table = table,
                                .cos = call.output(shape + width),
                                .sin = call.output(shape + width)});
}
const Operation kRopeTables("rope_tables", rope_tables);

void qk_norm_rope(Call& call) {
  Choices& choose = call.choose;
  const Tokens tokens{call};
  const int64_t q_heads = call.size();
  const int64_t k_heads = call.size();
  mortar_qk_norm_rope_args args{.rope = tokens.rope.get(),
                                .q = call.input(tokens.with_heads(q_heads)),
                                .k = call.input(tokens.with_heads(k_heads)),
                                .positions = tokens.positions(),
                                .layout = tokens.layout,
                                .rope_rounding = rope_rounding(call),
                                .norm = choose.option(2),
                                .norm_rounding = choose.option(2),
                                .eps = choose.number(1e-6),
                                .weight_offset = choose.number(choose.below(2))};
  if (args.norm != 0) {
    args.q_weight = call.maybe_operand({q_heads, tokens.width});
    args.k_weight = call.maybe_operand({k_heads, tokens.width});
  }
  args.q_out = call.output(tokens.with_heads(q_heads), args.q);
  args.k_out = call.output(tokens.with_heads(k_heads), args.k);
  if (choose.often()) draw_caches(call, tokens, k_heads, args);
  call.run(mortar_qk_norm_rope, args);
}
const Operation kQkNormRope("qk_norm_rope", qk_norm_rope);

void write_cache(Call& call) {
  const Tokens tokens{call};
  const int64_t heads = call.size();
  mortar_write_cache_args args{.layout = tokens.layout, .k = call.input(tokens.with_heads(heads))};
  draw_caches(call, tokens, heads, args);
  call.run(mortar_write_cache, args);
}
const Operation kWriteCache("write_cache", write_cache);

void qk_norm_rope_backward(Call& call) {
  const Tokens tokens{call};
  mortar_qk_norm_rope_backward_args args{.rope = tokens.rope.get(),
                                         .positions = tokens.positions(),
                                         .layout = tokens.layout,
                                         .norm = call.choose.option(2),
                                         .eps = call.choose.number(1e-6),
                                         .weight_offset = call.choose.number(call.choose.below(2))};
  const auto add = [&](Tensor& x, Tensor& dy, Tensor& weight, Tensor& dx, Tensor& dweight) {
    const int64_t heads = call.size();
    x = call.input(tokens.with_heads(heads));
    dx = call.maybe_output(tokens.with_heads(heads));
    if (args.norm != 0) dweight = call.maybe_output(call.summed({heads, tokens.width}, 1));
    if (dx == nullptr && dweight == nullptr) return;
    dy = call.input(tokens.with_heads(heads));
    if (args.norm != 0) weight = call.maybe_operand({heads, tokens.width});
  };
  add(args.q, args.dq_out, args.q_weight, args.dq, args.dq_weight);
  add(args.k, args.dk_out, args.k_weight, args.dk, args.dk_weight);
  call.run(mortar_qk_norm_rope_backward, args);
}
const Operation kQkNormRopeBackward("qk_norm_rope_backward", qk_norm_rope_backward);

}  // namespace
}  // namespace mortar::fuzz
