#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "mortar/types.hpp"

namespace mortar {

// See mortar_apply_rope_args.
struct ApplyRopeArgs {
  Tensor x;
  Tensor cos;
  Tensor sin;
  Pairing pairing = Pairing::half;
  Table table = Table::column;
  int64_t rotary_dim = 0;
  Tensor position_ids;
  Rounding rounding = Rounding::once;
  Tensor out;
};

inline void apply_rope(const Context& context, const ApplyRopeArgs& args,
                       const Launch& launch = {}) {
  auto c = detail::sized<mortar_apply_rope_args>();
  c.x = args.x.get();
  c.cos = args.cos.get();
  c.sin = args.sin.get();
  c.position_ids = args.position_ids.get();
  c.rotary_dim = args.rotary_dim;
  c.pairing = detail::code(args.pairing);
  c.table = detail::code(args.table);
  c.rounding = detail::code(args.rounding);
  c.out = args.out.get();
  detail::run(mortar_apply_rope, context, c, launch);
}

struct RopeOptions {
  int64_t head_dim = 0;
  double base = 10000;
  Pairing pairing = Pairing::half;
  int64_t rotary_dim = 0;
  std::string scaling;  // empty, or JSON like transformers' rope_parameters
  int64_t seq_len = 0;
  Angles angles = Angles::exact;
};

// See mortar_config_rope_options.
struct ConfigRopeOptions {
  std::string path;  // one of these two
  std::string_view json;
  std::string layer_type;
  int64_t seq_len = 0;
  std::optional<Pairing> pairing;
  Angles angles = Angles::exact;
};

struct FrequencyRopeOptions {
  int64_t head_dim = 0;
  std::span<const double> frequencies;
  std::span<const int32_t> axes;  // empty, or one per frequency
  int64_t num_axes = 0;
  double gain = 1;
  Pairing pairing = Pairing::half;
  Angles angles = Angles::exact;
};

struct GgmlRopeOptions {
  int64_t head_dim = 0;
  int64_t n_dims = 0;
  int32_t mode = 0;
  std::array<int32_t, 4> sections = {};
  int64_t n_ctx_orig = 0;
  double freq_base = 10000;
  double freq_scale = 1;
  double ext_factor = 0;
  double attn_factor = 1;
  double beta_fast = 32;
  double beta_slow = 1;
  std::span<const double> freq_factors;
  Angles angles = Angles::exact;
};

// See mortar_rope_rotate_args.
struct RopeRotateArgs {
  Tensor x;
  Tensor positions;
  Layout layout = Layout::bshd;
  Rounding rounding = Rounding::once;
  Tensor out;
};

struct RopeShiftArgs {
  Tensor x;
  Tensor delta;
  Layout layout = Layout::bshd;
  Tensor out;
};

struct RopeTablesArgs {
  Tensor positions;
  Table table = Table::column;
  Tensor cos;
  Tensor sin;
};

// A model's RoPE settings. It never changes, and copies share it.
class Rope {
 public:
  explicit Rope(const RopeOptions& options) {
    auto c = detail::sized<mortar_rope_options>();
    c.head_dim = options.head_dim;
    c.rotary_dim = options.rotary_dim;
    c.base = options.base;
    c.pairing = detail::code(options.pairing);
    c.angles = detail::code(options.angles);
    c.scaling = or_null(options.scaling);
    c.seq_len = options.seq_len;
    *this = Rope(mortar_rope_create, c);
  }

  static Rope from_config(const ConfigRopeOptions& options) {
    const int32_t pairing = detail::code(options.pairing.value_or(Pairing::half));
    auto c = detail::sized<mortar_config_rope_options>();
    c.path = or_null(options.path);
    c.json = options.json.data();
    c.json_bytes = options.json.size();
    c.layer_type = or_null(options.layer_type);
    c.seq_len = options.seq_len;
    c.pairing = options.pairing ? &pairing : nullptr;
    c.angles = detail::code(options.angles);
    return {mortar_rope_from_config, c};
  }

  static Rope from_frequencies(const FrequencyRopeOptions& options) {
    if (options.frequencies.empty() ||
        (!options.axes.empty() && options.axes.size() != options.frequencies.size())) {
      const std::string message = "Rope: frequencies and axes must have an entry per pair, got " +
                                  std::to_string(options.frequencies.size()) + " and " +
                                  std::to_string(options.axes.size());
      throw Error(Status::invalid_shape, message.c_str());
    }
    auto c = detail::sized<mortar_rope_options>();
    c.head_dim = options.head_dim;
    c.rotary_dim = 2 * std::ssize(options.frequencies);
    c.frequencies = options.frequencies.data();
    c.axes = options.axes.empty() ? nullptr : options.axes.data();
    c.num_axes = options.num_axes;
    c.gain = &options.gain;
    c.pairing = detail::code(options.pairing);
    c.angles = detail::code(options.angles);
    return {mortar_rope_create, c};
  }

  static Rope from_ggml(const GgmlRopeOptions& options) {
    auto c = detail::sized<mortar_ggml_rope_options>();
    c.head_dim = options.head_dim;
    c.n_dims = options.n_dims;
    c.mode = options.mode;
    c.angles = detail::code(options.angles);
    std::ranges::copy(options.sections, c.sections);
    c.n_ctx_orig = options.n_ctx_orig;
    c.freq_base = options.freq_base;
    c.freq_scale = options.freq_scale;
    c.ext_factor = options.ext_factor;
    c.attn_factor = options.attn_factor;
    c.beta_fast = options.beta_fast;
    c.beta_slow = options.beta_slow;
    c.freq_factors = options.freq_factors.empty() ? nullptr : options.freq_factors.data();
    c.num_freq_factors = std::ssize(options.freq_factors);
    return {mortar_rope_from_ggml, c};
  }

  void operator()(const Context& context, const RopeRotateArgs& args,
                  const Launch& launch = {}) const {
    detail::run(mortar_rope_rotate, context, lower(args), launch);
  }

  // Rotates an earlier output further, without applying the gain again.
  void shift(const Context& context, const RopeShiftArgs& args, const Launch& launch = {}) const {
    const RopeRotateArgs rotation{args.x, args.delta, args.layout, Rounding::once, args.out};
    mortar_rope_rotate_args c = lower(rotation);
    c.shift = 1;
    detail::run(mortar_rope_rotate, context, c, launch);
  }

  void tables(const Context& context, const RopeTablesArgs& args, const Launch& launch = {}) const {
    auto c = detail::sized<mortar_rope_tables_args>();
    c.rope = get();
    c.positions = args.positions.get();
    c.table = detail::code(args.table);
    c.cos = args.cos.get();
    c.sin = args.sin.get();
    detail::run(mortar_rope_tables, context, c, launch);
  }

  int64_t head_dim() const { return described_.head_dim; }
  int64_t rotary_dim() const { return described_.rotary_dim; }
  int64_t num_axes() const { return described_.num_axes; }
  std::span<const double> frequencies() const { return {described_.frequencies, pairs()}; }
  std::span<const int32_t> axes() const { return {described_.axes, pairs()}; }
  double gain() const { return *described_.gain; }
  Pairing pairing() const { return Pairing{described_.pairing}; }
  Angles angles() const { return Angles{described_.angles}; }
  const char* explanation() const { return mortar_rope_explanation(get()); }
  const mortar_rope* get() const { return handle_.get(); }

 private:
  template <class Options>
  Rope(mortar_status (*create)(const Options*, mortar_rope**, mortar_error*),
       const Options& options) {
    mortar_rope* made = nullptr;
    detail::call(create, &options, &made);
    handle_.reset(made, mortar_rope_destroy);
    detail::call(mortar_rope_describe, made, &described_);
  }

  static const char* or_null(const std::string& text) {
    return text.empty() ? nullptr : text.c_str();
  }

  size_t pairs() const { return static_cast<size_t>(described_.rotary_dim / 2); }

  mortar_rope_rotate_args lower(const RopeRotateArgs& args) const {
    auto c = detail::sized<mortar_rope_rotate_args>();
    c.rope = get();
    c.x = args.x.get();
    c.positions = args.positions.get();
    c.layout = detail::code(args.layout);
    c.rounding = detail::code(args.rounding);
    c.out = args.out.get();
    return c;
  }

  std::shared_ptr<mortar_rope> handle_;
  mortar_rope_options described_ = detail::sized<mortar_rope_options>();
};

}  // namespace mortar
