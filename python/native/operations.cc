// Each operation takes the fields of its arguments by position, which is quicker than by name.
#include <functional>

#include "bindings.h"
#include "bindings/fields.h"

namespace mortar::python {
namespace {

using bindings::kFields;
using bindings::Role;

template <class Args>
constexpr size_t kFieldCount = std::tuple_size_v<decltype(kFields<Args>)>;

template <class Args>
void read_fields(Call& call, Args& args, PyObject* const* given, std::optional<Role> role = {});

template <class Value>
void read(Call& call, const char* name, Role role, Value& value, nb::handle given) {
  const Argument argument{call.operation, name};
  if constexpr (std::is_same_v<Value, Tensor>) {
    value = role == Role::indices ? call.indices(name, given)
                                  : call.view(argument, given, role == Role::output);
  } else if constexpr (std::is_enum_v<Value>) {
    value = parse<Value>(argument, given);
  } else if constexpr (std::is_same_v<Value, bool>) {
    value = nb::cast<bool>(given);
  } else if constexpr (std::is_same_v<Value, float>) {
    value = real(argument, given);
  } else if constexpr (std::is_same_v<Value, int32_t>) {
    value = narrow(argument, given);
  } else if constexpr (std::is_same_v<Value, int64_t>) {
    value =
        role == Role::size ? size_or_default(argument, given) : number<int64_t>(argument, given);
  } else if constexpr (kFieldCount<Value> > 0) {
    // A struct comes as a tuple, which is quicker to read than attributes.
    const auto items = nb::cast<nb::tuple>(given);
    std::array<PyObject*, kFieldCount<Value>> fields{};
    for (size_t i = 0; i < fields.size(); ++i) fields[i] = items[i].ptr();
    if (role == Role::output && items[0].is_none())
      Argument{call.operation, "values"}.refuse(Status::invalid_argument, "be an array", "None");
    read_fields(call, value, fields.data(),
                role == Role::option ? std::nullopt : std::optional(role));
  } else {
    read(call, name, Role::option, value.emplace(), given);
  }
}

// None leaves any field but an option as it is.
template <class Args>
void read_fields(Call& call, Args& args, PyObject* const* given, std::optional<Role> role) {
  const auto read_next = [&](const auto& field) {
    const nb::handle next = *given++;
    if (field.role == Role::option || !next.is_none())
      read(call, field.name, role.value_or(field.role), args.*field.member, next);
  };
  std::apply([&](const auto&... fields) { (read_next(fields), ...); }, kFields<Args>);
}

template <size_t>
using Given = nb::handle;

// `Leading` is the Rope of an operation that has one.
template <class Args, class... Leading, class Function>
void define_operation(nb::module_& module, const char* name, Function function) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    const auto run = [name, function](const Leading&... leading, Given<kIndex>... given) {
      Call call(name);
      Args args;
      read_fields(call, args, std::array{given.ptr()...}.data());
      call.run(std::bind_front(function, std::cref(leading)...), args);
    };
    module.def(name, run, (static_cast<void>(sizeof(Leading)), nb::arg("rope"))...,
               nb::arg(std::get<kIndex>(kFields<Args>).name).none()...);
  }(std::make_index_sequence<kFieldCount<Args>>());
}

template <class Args>
void define_plain(nb::module_& module, const char* name,
                  void (*function)(const Context&, const Args&, const Launch&)) {
  define_operation<Args>(module, name, function);
}

}  // namespace

void bind_operations(nb::module_& module) {
#define MORTAR_DEFINE(name) define_plain(module, #name, name);
  MORTAR_PLAIN_OPERATIONS(MORTAR_DEFINE)
#undef MORTAR_DEFINE
  define_operation<RopeRotateArgs, Rope>(module, "rope", &Rope::operator());
  define_operation<RopeShiftArgs, Rope>(module, "shift", &Rope::shift);
  define_operation<RopeTablesArgs, Rope>(module, "tables", &Rope::tables);
  define_operation<QkNormRopeArgs, Rope>(
      module, "qk_norm_rope", [](const Rope& rope, const Context& context, const auto&... rest) {
        qk_norm_rope(context, rope, rest...);
      });
}

}  // namespace mortar::python
