// Makes torch operators of Mortar's operations. Each has these overloads:
//
//   new(options, inputs...) -> outputs
//   into(options, outputs, inputs...)
//
// and an `untracked` twin of each, which skips autograd. That of `into` makes and returns the
// outputs that are None. package/_operators.py sees to it that no graph or transform keeps a twin.
#include <torch/csrc/stable/library.h>

#include <list>
#include <numeric>

#include "devices.h"
#include "options.h"

namespace mortar::plugin {

// One operator serves every kind of norm, and one both of a Rope's rotations.
struct AnyNormArgs : NormArgs {
  NormKind kind = NormKind::rms;
};
struct AnyRotationArgs : RopeRotateArgs {
  bool shift = false;
};
// With what only its gradient needs.
struct TrackedLossArgs : CrossEntropyArgs {
  int64_t first_column = 0;
  bool overwrite_logits = false;
};

}  // namespace mortar::plugin

namespace mortar::bindings {

template <>
inline constexpr auto kFields<plugin::AnyNormArgs> = std::tuple_cat(
    kFields<NormArgs>, std::tuple(Field("kind", Role::option, &plugin::AnyNormArgs::kind)));
template <>
inline constexpr auto kFields<plugin::AnyRotationArgs> =
    std::tuple_cat(kFields<RopeRotateArgs>,
                   std::tuple(Field("shift", Role::option, &plugin::AnyRotationArgs::shift)));
template <>
inline constexpr auto kFields<plugin::TrackedLossArgs> = std::tuple_cat(
    kFields<CrossEntropyArgs>,
    std::tuple(
        Field("first_column", Role::option, &plugin::TrackedLossArgs::first_column),
        Field("overwrite_logits", Role::option, &plugin::TrackedLossArgs::overwrite_logits)));

}  // namespace mortar::bindings

namespace mortar::plugin {
namespace {

using torch::stable::detail::to;

constexpr size_t kMaxTensors = 12;  // of the inputs, or of the outputs
using Handles = std::array<Handle, kMaxTensors>;

// "quant.the static scale" gives "quant_scale": the other words are only for messages.
std::string identifier(const std::string& name) {
  const size_t dot = name.find('.');
  const std::string last = name.substr(name.find_last_of(". ") + 1);
  return dot == std::string::npos ? last : name.substr(0, dot) + "_" + last;
}

struct Operator {
  template <class Args>
  Operator(const char* its_name, void (*function)(const Context&, const Args&, const Launch&))
      : Operator(its_name, Args{}) {
    run = [function](const Context& context, const Options&, AnyArgs& args, const Launch& launch) {
      function(context, args.at<Args>(), launch);
    };
  }

  template <class Args>
  Operator(const char* its_name,
           void (*function)(const Context&, const Rope&, const Args&, const Launch&))
      : Operator(its_name, Args{}) {
    run = [function](const Context& context, const Options& options, AnyArgs& args,
                     const Launch& launch) {
      function(context, options.rope.value(), args.at<Args>(), launch);
    };
  }

  template <class Args>
  Operator(const char* its_name, Args args) : name(its_name) {
    static_assert(sizeof(Args) <= sizeof(AnyArgs) && std::is_trivially_copyable_v<Args>);
    new (&defaults) Args(args);
    add_slots(slots, &args, args);
    for (const Slot& slot : slots) {
      if (slot.role == Role::input) inputs.push_back(slot.offset);
    }
  }

  // Such as "Tensor x, Tensor? residual=None". Saved programs hold these names in this order, so a
  // new input must come last.
  std::string schema_of_inputs() const {
    std::string schema;
    for (const Slot& slot : slots) {
      if (slot.role != Role::input) continue;
      const std::string word = identifier(slot.name);
      schema += schema.empty() ? "Tensor " + word : ", Tensor? " + word + "=None";
    }
    return schema;
  }

  std::string name;
  bool has_workspace = false;
  std::vector<Slot> slots;
  std::vector<ptrdiff_t> inputs;
  AnyArgs defaults{};
  std::function<void(const Context&, const Options&, AnyArgs&, const Launch&)> run;
};

// For the gradients that are summed over rows. To ask for its size costs a second check of a call.
Operator with_workspace(Operator op) {
  op.has_workspace = true;
  return op;
}

void any_norm(const Context& context, const AnyNormArgs& args, const Launch& launch) {
  detail::norm(context, args.kind, 0, args, launch);
}

void any_rotation(const Context& context, const Rope& rope, const AnyRotationArgs& args,
                  const Launch& launch) {
  if (!args.shift) return rope(context, args, launch);
  rope.shift(context, {args.x, args.positions, args.layout, args.out}, launch);
}

void loss(const Context& context, const TrackedLossArgs& args, const Launch& launch) {
  cross_entropy(context, args, launch);
}

void tables(const Context& context, const Rope& rope, const RopeTablesArgs& args,
            const Launch& launch) {
  rope.tables(context, args, launch);
}

// Never destroyed: at exit, a daemon thread may be in a call.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const auto& operators = *new std::array{
    Operator("norm", any_norm),
    Operator("add", add),
    Operator("activate", activate),
    Operator("softmax", softmax),
    Operator("cross_entropy", loss),
    Operator("quantize", quantize),
    Operator("dequantize", dequantize),
    Operator("rescale", rescale),
    Operator("write_cache", write_cache),
    Operator("partial_stats", partial_stats),
    Operator("combine_stats", combine_stats),
    Operator("apply_rope", apply_rope),
    Operator("rope", any_rotation),
    Operator("tables", tables),
    Operator("qk_norm_rope", qk_norm_rope),
    with_workspace(Operator("norm_backward", norm_backward)),
    with_workspace(Operator("add_backward", add_backward)),
    Operator("activate_backward", activate_backward),
    Operator("softmax_backward", softmax_backward),
    Operator("cross_entropy_backward", cross_entropy_backward),
    with_workspace(Operator("apply_rope_backward", apply_rope_backward)),
    Operator("rope_backward", rope_backward),
    with_workspace(Operator("qk_norm_rope_backward", qk_norm_rope_backward)),
};
constexpr size_t kOperators = std::tuple_size_v<std::remove_cvref_t<decltype(operators)>>;

// The text is all of the options, so no entry can go stale.
const Options& options_of(size_t index, std::string_view text) {
  constexpr size_t kMaxKept = 32;
  thread_local std::array<std::list<Options>, kOperators> all;
  std::list<Options>& kept = all[index];
  const auto found = std::ranges::find(kept, text, &Options::text);
  if (found != kept.end()) return *found;
  if (kept.size() == kMaxKept) kept.pop_back();
  return kept.emplace_front(read_options(text, operators[index].slots, operators[index].defaults));
}

// Turns the shape of scales in rows into that of a padded layout.
void pad(Rule rule, Tensor& layout) {
  const int64_t* last = layout.shape + layout.rank - 1;
  const ScaleCounts own{
      std::accumulate(std::cbegin(layout.shape), last, int64_t{1}, std::multiplies()), *last};
  const auto reshape = [&](Sizes shape) { layout = Tensor(nullptr, DType{layout.dtype}, shape); };
  if (rule == Rule::columns) {
    const auto [rows, groups] = padded_counts(ScaleLayout::columns, own);
    reshape({groups, rows});
  } else if (rule == Rule::packed) {
    const auto [rows, groups] = padded_counts(ScaleLayout::packed, own);
    reshape({groups / 4, rows, 4});
  } else {
    const auto [rows, groups] = padded_counts(ScaleLayout::swizzled, own);
    reshape({rows / 4, 4 * groups});
  }
}

// A shape, an axis or a group size that makes no sense is left for the call to refuse.
Handle make(const Output& output, const Handle& source, Device device, Tensor& layout) {
  if (output.dtype != DType::none) layout.dtype = static_cast<mortar_dtype>(output.dtype);
  if (output.rule == Rule::like) return empty_like(source, device, layout);
  if (layout.rank > MORTAR_MAX_RANK) return {};
  int32_t& rank = layout.rank;
  int64_t* shape = layout.shape;
  const auto axis =
      static_cast<int32_t>(std::clamp<int64_t>(output.n + (output.n < 0 ? rank : 0), 0, rank));
  const auto append = [&](int64_t size) {
    if (rank++ < MORTAR_MAX_RANK) shape[rank - 1] = size;
  };
  if (rank > 0 && (output.rule == Rule::combined || output.rule == Rule::axes_table)) {
    std::shift_left(shape, shape + rank--, 1);
  }
  if (output.rule >= Rule::groups && output.rule <= Rule::pairs && rank > 0) {
    int64_t& last = shape[rank - 1];
    last = output.n > 0 ? last / output.n + (last % output.n != 0 ? 1 : 0) : 1;
    if (output.rule != Rule::groups && output.rule != Rule::pairs) pad(output.rule, layout);
  }
  if (output.rule == Rule::unpaired && rank > 0) shape[rank - 1] *= 2;
  if (output.rule == Rule::per_row && rank > 0) --rank;
  if (output.rule == Rule::statistic) std::fill(shape + axis, shape + rank, 1);
  if (output.rule == Rule::table || output.rule == Rule::axes_table) append(output.n);
  if (output.rule == Rule::record) {
    rank = axis;
    append(kStatsWidth);
  }
  return empty_dense(device, layout);
}

void run(const Operator& op, const Options& options, AnyArgs& args, Device device) {
  const Context& context = context_on(device);
  Launch launch = launch_on(device);
  Handle workspace;  // torch's allocator hands it on only to later work on the same stream
  if (op.has_workspace) {
    const size_t bytes =
        workspace_bytes([&](const Launch& query) { op.run(context, options, args, query); });
    Tensor layout(nullptr, DType::uint8, {static_cast<int64_t>(bytes)});
    if (bytes > 0) workspace = empty_dense(device, layout);
    launch.workspace = {static_cast<std::byte*>(layout.data), bytes};
  }
  op.run(context, options, args, launch);
}

// Returns the outputs that it made.
Handles call(size_t index, std::string_view text, const Handles& inputs, const Handles& given) {
  const Operator& op = operators[index];
  const Options& options = options_of(index, text);
  const Device device = device_of(inputs[0]);
  AnyArgs args = options.args;
  const auto bind = [&](ptrdiff_t offset, const Handle& tensor) {
    if (&tensor != inputs.data()) require_on(device, tensor);
    args.at<Tensor>(offset) = view(tensor);
  };
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    if (inputs[i]) bind(op.inputs[i], inputs[i]);
  }
  Handles made;
  for (size_t i = 0; i < options.outputs.size(); ++i) {
    const Output& output = options.outputs[i];
    if (given.at(i)) {
      bind(output.offset, given[i]);
    } else if (output.rule != Rule::given && inputs.at(output.source)) {
      auto& layout = args.at<Tensor>(output.offset) = args.at<Tensor>(op.inputs[output.source]);
      made[i] = make(output, inputs[output.source], device, layout);
    }
  }
  run(op, options, args, device);
  return made;
}

// ---- The dispatcher's stack. A kernel owns what it takes from there.

Handle take_optional(StableIValue value) {
  return Handle(to<std::optional<AtenTensorHandle>>(value).value_or(nullptr));
}

Handles take_list(StableIValue value, bool of_optionals) {
  const std::unique_ptr<StableListOpaque, decltype(&torch_delete_list)> list(
      to<StableListHandle>(value), torch_delete_list);
  size_t size = 0;
  TORCH_ERROR_CODE_CHECK(torch_list_size(list.get(), &size));
  Handles handles;
  for (size_t i = 0; i < size; ++i) {
    StableIValue item = 0;
    TORCH_ERROR_CODE_CHECK(torch_list_get_item(list.get(), i, &item));
    handles.at(i) = of_optionals ? take_optional(item) : Handle(to<AtenTensorHandle>(item));
  }
  return handles;
}

StableIValue as_list(Handles& handles) {
  StableListHandle list = nullptr;
  TORCH_ERROR_CODE_CHECK(torch_new_list_reserve_size(handles.size(), &list));
  for (Handle& handle : handles) {
    if (handle) TORCH_ERROR_CODE_CHECK(torch_list_push_back(list, on_stack(handle.release())));
  }
  return on_stack(list);
}

// With the text that is on the stack.
Handles call(size_t index, StableIValue value, const Handles& inputs, const Handles& given) {
  const std::unique_ptr<StringOpaque, decltype(&torch_delete_string)> text(to<StringHandle>(value),
                                                                           torch_delete_string);
  const char* letters = nullptr;
  size_t length = 0;
  TORCH_ERROR_CODE_CHECK(torch_string_c_str(text.get(), &letters));
  TORCH_ERROR_CODE_CHECK(torch_string_length(text.get(), &length));
  try {
    return call(index, {letters, length}, inputs, given);
  } catch (const Error& error) {  // only a message reaches Python, so it carries the status
    throw std::runtime_error(std::string(error.what()) + " [mortar." + name_of(error.status()) +
                             "]");
  }
}

template <size_t kIndex, bool kWrites>
void kernel(StableIValue* stack, uint64_t, uint64_t returns) {
  const Handles given = kWrites ? take_list(stack[1], returns > 0) : Handles();
  const StableIValue* tensors = stack + (kWrites ? 2 : 1);
  Handles inputs{Handle(to<AtenTensorHandle>(tensors[0]))};
  for (size_t i = 1; i < operators[kIndex].inputs.size(); ++i)
    inputs[i] = take_optional(tensors[i]);
  Handles made = call(kIndex, stack[0], inputs, given);
  if (returns > 0) stack[0] = as_list(made);
}

// The first operator, without the list and the inputs that a plain norm lacks. They cost 0.6 us.
void plain_norm(StableIValue* stack, uint64_t, uint64_t) {
  const Handles inputs{Handle(to<AtenTensorHandle>(stack[1])), Handle(), take_optional(stack[2]),
                       take_optional(stack[3])};
  stack[0] = on_stack(call(0, stack[0], inputs, {})[0].release());
}

template <size_t... kIndex>
void implement(auto& library, std::index_sequence<kIndex...>) {
  const auto one = [&](const std::string& name, auto* makes, auto* writes) {
    for (const char* overload : {".new", ".untracked_new"})
      library.impl((name + overload).c_str(), makes);
    for (const char* overload : {".into", ".untracked_into"})
      library.impl((name + overload).c_str(), writes);
  };
  (one(operators[kIndex].name, kernel<kIndex, false>, kernel<kIndex, true>), ...);
  library.impl("norm.untracked_plain", plain_norm);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(mortar, library) {
  for (const Operator& op : operators) {
    const auto define = [&](const char* start, const char* returns) {
      std::string schema = op.name + start;
      library.def(schema.append(op.schema_of_inputs()).append(") -> ").append(returns).c_str());
    };
    // torch aborts at exit if two overloads have arguments of the same types and names.
    define(".new(str options, ", "Tensor[]");
    define(".untracked_new(str text, ", "Tensor[]");
    define(".into(str options, Tensor(a!)[] outputs, ", "()");
    define(".untracked_into(str text, Tensor?[] outputs, ", "Tensor[]");
  }
  library.def("norm.untracked_plain(str text, Tensor x, Tensor? weight, Tensor? bias) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(mortar, CPU, library) {
  implement(library, std::make_index_sequence<kOperators>());
}
STABLE_TORCH_LIBRARY_IMPL(mortar, CUDA, library) {
  implement(library, std::make_index_sequence<kOperators>());
}

}  // namespace mortar::plugin
