#include "config/config.h"

#include <cinttypes>

#include "config/refusal.h"
#include "config/rope_types.h"

namespace mortar::config {
namespace {

constexpr double kDefaultBase = 10000;
constexpr int64_t kMaxHeadDim = 1 << 16;  // real models have at most 512

Pairing pairing_named(const Value& word) {
  for (const Pairing each : {Pairing::interleave, Pairing::quarter, Pairing::interleave_half}) {
    if (word.is(detail::word(each))) return each;
  }
  return Pairing::half;
}

Pairing read_pairing(Settings& settings, const int32_t* given) {
  const Value is_permuted = settings.use("use_hf_rope", settings.if_listed("use_hf_rope"));
  if (given != nullptr) {
    settings.explain("pairing", detail::word(Pairing{*given}), "given");
    return Pairing{*given};
  }
  if (!settings.model()) {
    const Tower& tower = settings.tower();
    if (!tower.is_vision && find_model(tower.type)["text"]) {
      tower.config["text_config"].refuse(Status::invalid_argument, "be given for " + tower.type,
                                         "or give pairing, to read the keys beside it");
    }
    tower.model_type.refuse(
        Status::unsupported,
        std::string("be a ") + (settings.is_vision() ? "vision tower" : "model") +
            " whose pairing is known",
        "if it has RoPE, give pairing (half, interleave, quarter or interleave_half)");
  }
  // transformers takes a null for false, and absence for true.
  if (const Value flag = settings.outside("rope_interleave");
      flag.is_null() && settings.honours("rope_interleave")) {
    flag.refuse(Status::invalid_argument, "be true or false", "or give pairing");
  }
  const Value interleave = settings.use("rope_interleave", settings.if_honoured("rope_interleave"));
  const Pairing pairing = (interleave && !interleave.flag()) || (is_permuted && is_permuted.flag())
                              ? Pairing::half
                              : pairing_named(settings.model()["pairing"]);
  settings.explain("pairing", detail::word(pairing), interleave ? "rope_interleave" : "model_type");
  return pairing;
}

int64_t width_over_heads(Settings& settings) {
  const Value embed_dim = settings.is_vision() ? settings.if_honoured("embed_dim") : Value();
  const Value width = embed_dim
                          ? embed_dim
                          : first_of({settings.outside("hidden_size"), settings.outside("n_embd"),
                                      settings.by_default("hidden_size")});
  const Value heads = first_of({settings.outside("num_attention_heads"), settings.outside("n_head"),
                                settings.outside_or_default("num_heads"),
                                settings.by_default("num_attention_heads")});
  for (const Value& needed : {width, heads}) {
    if (!needed) needed.refuse(Status::invalid_argument, "be given where head_dim is not");
  }
  const int64_t head_dim =
      width.count() * (settings.model()["doubles_width"] ? 2 : 1) / heads.count();
  settings.explain("head_dim", std::to_string(head_dim), width.name() + " / " + heads.name());
  return head_dim;
}

int64_t read_head_dim(Settings& settings) {
  // Gemma 4's wider heads. Newer files have them in per_layer_config instead.
  const bool global =
      settings.layer_type() == "full_attention" && !settings.outside("per_layer_config");
  const Value stated = first_of({settings.if_honoured("qk_rope_head_dim"),
                                 global ? settings.if_honoured("global_head_dim") : Value(),
                                 settings.outside("head_dim")});
  if (stated) return settings.use("head_dim", stated).count();
  const Value usual = settings.by_default("head_dim");
  if (!usual) return width_over_heads(settings);
  if (!settings.outside("head_dim").is_null()) return settings.use("head_dim", usual).count();
  // Some classes take null for the quotient, and absence for their default.
  const int64_t quotient = width_over_heads(settings);
  if (quotient == usual.count()) return quotient;
  settings.outside("head_dim")
      .refuse(Status::invalid_argument,
              "say which of " + std::to_string(quotient) + " and " + usual.shown() + " it is");
}

int64_t part_of(int64_t head_dim, const Value& share) {
  return static_cast<int64_t>(static_cast<double>(head_dim) * share_of(share));
}

// Whether the share is that of qk_rope_head_dim in the whole head, and so has been applied.
bool is_spent(const Settings& settings, const Value& share, int64_t rope_head_dim) {
  const Value rest = settings.outside_or_default("qk_nope_head_dim");
  const Value whole = settings.outside_or_default("head_dim");
  return (whole && part_of(whole.count(), share) == rope_head_dim) ||
         (rest && part_of(rest.count(0) + rope_head_dim, share) == rope_head_dim);
}

int64_t read_rotary_dim(Settings& settings, const RopeType& type, int64_t head_dim) {
  if (settings.model()["axes"].is("three")) return head_dim / 6 * 6;
  if (type.name == "proportional") return head_dim;  // its share stops pairs instead
  // Llama and most others ignore the share, unless the frequencies are scaled.
  const bool counts =
      settings.honours("partial_rotary_factor") || (type.name != "default" && type.name != "axial");
  if (const Value ignored = settings.share(); ignored && !counts) {
    settings.explain("rotated share", "1", "this model_type ignores " + ignored.name());
  }
  Value share = counts ? settings.share() : Value();
  if (const Value latent = settings.if_honoured("qk_rope_head_dim"); latent && settings.share()) {
    const Value given = settings.share();
    if (is_spent(settings, given, head_dim)) return head_dim;
    if (!given.is(1) && (!settings.model() || settings.model()["layers"])) {
      given.refuse(Status::unsupported, "be the share of " + latent.name() + " in the whole head",
                   "remove one of them, or give Rope its rotary_dim");
    }
  }
  if (const Value width = settings.if_honoured("rotary_dim"); width && !share) {
    return settings.use("rotary_dim", width).count();
  }
  share = settings.use("rotated share",
                       first_of({share, settings.by_default("partial_rotary_factor")}));
  return share ? part_of(head_dim, share) : head_dim;
}

double read_base(Settings& settings, double otherwise, const char* source) {
  if (const Value base = settings.use("base", settings.base())) return base.positive();
  settings.explain("base", shown(otherwise), source);
  return otherwise;
}

// What single families do to it.
double adjusted_base(Settings& settings, double base) {
  if (const Value bases = settings.use("layers' bases", settings.if_listed("layer_rope_theta"))) {
    for (const Value& each : bases.items()) {
      if (each.is(0) || each.is(base)) continue;
      each.refuse(Status::unsupported, "be 0 or the base " + shown(base),
                  "give Rope each layer's base");
    }
  }
  const Value ratio = settings.use("base's factor", settings.if_listed("rope_ratio"));
  if (ratio.is(16)) {
    ratio.refuse(Status::unsupported, "not be ChatGLM2-32K's, which divides the positions instead",
                 "give Rope a linear scaling");
  }
  return ratio ? base * ratio.positive() : base;
}

// `options` has all but the spectrum.
bool finish(ops::Checker& check, Settings& settings, const RopeType& type,
            mortar_rope_options options, mortar_rope& rope) {
  if (!ops::check_head_dim(check, options.head_dim) ||
      !ops::check_rotary_dim(check, "rotary_dim", options.rotary_dim, options.head_dim,
                             Pairing{options.pairing}) ||
      !check.positive("base", options.base)) {
    return false;
  }
  const Spectrum spectrum =
      read_spectrum(settings, type, {options.rotary_dim, options.base, options.seq_len});
  options.frequencies = spectrum.frequencies.data();
  options.axes = spectrum.axes.data();
  options.num_axes = options.num_axes != 0 ? options.num_axes : spectrum.num_axes;
  options.gain = &spectrum.gain;
  rope.explanation = settings.finish(options.head_dim);
  return ops::build(check, options, rope);
}

bool from_config(ops::Checker& check, const mortar_config_rope_options& given, mortar_rope& rope) {
  const std::string_view in_memory(static_cast<const char*>(given.json),
                                   given.json != nullptr ? given.json_bytes : 0);
  const Json config =
      given.path != nullptr ? parse("config", read_file(given.path)) : parse("config", in_memory);
  Settings settings(config, given.layer_type != nullptr ? given.layer_type : "");
  if (const Value alibi = settings.outside("alibi"); alibi && alibi.flag()) {
    alibi.refuse(Status::invalid_argument, "be false for a model to have RoPE");
  }
  mortar_rope_options options{.angles = given.angles, .seq_len = given.seq_len};
  options.pairing = static_cast<int32_t>(read_pairing(settings, given.pairing));
  const RopeType type = read_rope_type(settings);
  options.head_dim = read_head_dim(settings);
  if (options.head_dim > kMaxHeadDim) {
    return check.fail(Status::invalid_shape,
                      "head_dim must be from 1 to 2^16 in a config, got %" PRId64,
                      options.head_dim);
  }
  options.rotary_dim = read_rotary_dim(settings, type, options.head_dim);
  options.base = adjusted_base(
      settings, read_base(settings, kDefaultBase, "not given, so transformers' default"));
  return finish(check, settings, type, options, rope);
}

bool from_scaling(ops::Checker& check, mortar_rope_options options, mortar_rope& rope) {
  if (!ops::check_head_dim(check, options.head_dim)) return false;
  const Json scaling = parse("scaling", options.scaling);
  Settings settings(Value(scaling, "scaling."));
  const RopeType type = read_rope_type(settings);

  const int64_t rotary_dim = read_rotary_dim(settings, type, options.head_dim);
  if (options.rotary_dim == 0) options.rotary_dim = rotary_dim;
  if (settings.share() && options.rotary_dim != rotary_dim) {
    settings.share().refuse(Status::invalid_argument,
                            "agree with rotary_dim " + std::to_string(options.rotary_dim));
  }
  // A base that was left at its default, or at 0, yields to rope_theta.
  const double base = read_base(settings, options.base, "given");
  if (base != options.base && options.base != kDefaultBase && options.base != 0) {
    settings.base().refuse(Status::invalid_argument, "agree with base, where both are given");
  }
  options.base = base;
  return finish(check, settings, type, options, rope);
}

template <class Read>
bool unless_refused(ops::Checker& check, const Read& read) {
  try {
    return read();
  } catch (const Refusal& refusal) {
    return check.fail(refusal.status, "%s", refusal.what());
  }
}

bool check_seq_len(ops::Checker& check, int64_t seq_len) {
  return seq_len >= 0 ||
         check.fail(Status::out_of_range, "seq_len must not be negative, got %" PRId64, seq_len);
}

}  // namespace

bool build(ops::Checker& check, const mortar_config_rope_options& options, mortar_rope& rope) {
  if ((options.path == nullptr) == (options.json == nullptr)) {
    return check.fail(Status::invalid_argument, "one of path and json must be given, got %s",
                      options.path == nullptr ? "neither" : "both");
  }
  return check_seq_len(check, options.seq_len) &&
         (options.pairing == nullptr || check.option<Pairing>("pairing", *options.pairing)) &&
         unless_refused(check, [&] { return from_config(check, options, rope); });
}

bool build(ops::Checker& check, const mortar_rope_options& options, mortar_rope& rope) {
  if (!check_seq_len(check, options.seq_len)) return false;
  if (options.scaling == nullptr) return ops::build(check, options, rope);
  if (options.frequencies != nullptr || options.axes != nullptr || options.gain != nullptr) {
    return check.fail(Status::invalid_argument,
                      "scaling must come without frequencies, axes and gain, got both");
  }
  return unless_refused(check, [&] { return from_scaling(check, options, rope); });
}

}  // namespace mortar::config
