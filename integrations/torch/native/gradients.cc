// The backward operators write the gradients that they are handed, so none is made unasked.
#include "operators.h"

namespace mortar::plugin {
namespace {

template <class Call>
void run_with_workspace(const Given& dy, const Call& call) {
  run(dy, [&](const Context& context, Launch launch) {
    const size_t bytes = workspace_bytes([&](const Launch& query) { call(context, query); });
    // torch's allocator hands it on only to later work on the same stream.
    const Given workspace = empty_bytes(dy, bytes);
    launch.workspace = {static_cast<std::byte*>(workspace.data_ptr()), bytes};
    call(context, launch);
  });
}

void norm_backward_into(const Given& dy, const Given& x, const Optional& weight,
                        const Optional& dsum, double eps, int64_t kind, double weight_offset,
                        int64_t axis, const Optional& stats, const Optional& row_sums,
                        const Optional& dx, const Optional& dresidual, const Optional& dweight,
                        const Optional& dbias, const Optional& row_sums_out) {
  const NormBackwardArgs args{as<NormKind>(kind),
                              view(dy),
                              view(x),
                              view(weight),
                              eps,
                              static_cast<float>(weight_offset),
                              as<int32_t>(axis),
                              view(dsum),
                              view(dx),
                              view(dresidual),
                              view(dweight),
                              view(dbias),
                              view(stats),
                              view(row_sums),
                              view(row_sums_out)};
  run_with_workspace(dy, [&](const Context& context, const Launch& launch) {
    norm_backward(context, args, launch);
  });
}

void apply_rope_backward_into(const Given& dy, const Optional& x, const Given& cos,
                              const Given& sin, const Optional& position_ids, int64_t pairing,
                              int64_t table, int64_t rotary_dim, const Optional& dx,
                              const Optional& dcos, const Optional& dsin) {
  const ApplyRopeBackwardArgs args{
      view(dy),         view(x),    view(cos),          view(sin), as<Pairing>(pairing),
      as<Table>(table), rotary_dim, view(position_ids), view(dx),  view(dcos),
      view(dsin)};
  run_with_workspace(dy, [&](const Context& context, const Launch& launch) {
    apply_rope_backward(context, args, launch);
  });
}

void rope_backward_into(const Given& dy, const Given& positions, const std::string& rope,
                        int64_t layout, bool shift, const Given& dx) {
  const RopeBackwardArgs args{view(dy), view(positions), as<Layout>(layout), shift, view(dx)};
  run(dy, [&](const Context& context, const Launch& launch) {
    rope_backward(context, rope_of(rope), args, launch);
  });
}

void qk_norm_rope_backward_into(const Given& dq_out, const Given& dk_out, const Given& q,
                                const Given& k, const Optional& q_weight, const Optional& k_weight,
                                const Given& positions, const std::string& rope, int64_t layout,
                                bool norm, double eps, double weight_offset, const Optional& dq,
                                const Optional& dk, const Optional& dq_weight,
                                const Optional& dk_weight) {
  const QkNormRopeBackwardArgs args{view(dq_out),
                                    view(dk_out),
                                    view(q),
                                    view(k),
                                    view(positions),
                                    norm,
                                    view(q_weight),
                                    view(k_weight),
                                    static_cast<float>(eps),
                                    static_cast<float>(weight_offset),
                                    as<Layout>(layout),
                                    view(dq),
                                    view(dk),
                                    view(dq_weight),
                                    view(dk_weight)};
  run_with_workspace(dq_out, [&](const Context& context, const Launch& launch) {
    qk_norm_rope_backward(context, rope_of(rope), args, launch);
  });
}

template <class Library>
void implement_gradients(Library& library) {
  implement<norm_backward_into>(library, "norm_backward_into");
  implement<apply_rope_backward_into>(library, "apply_rope_backward_into");
  implement<rope_backward_into>(library, "rope_backward_into");
  implement<qk_norm_rope_backward_into>(library, "qk_norm_rope_backward_into");
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(mortar, library) {
  library.def(
      "norm_backward_into(Tensor dy, Tensor x, Tensor? weight, Tensor? dsum, float eps, int kind, "
      "float weight_offset, int axis, Tensor? stats, Tensor? row_sums, Tensor(x!)? dx, Tensor(r!)? "
      "dresidual, Tensor(w!)? dweight, Tensor(b!)? dbias, Tensor(s!)? row_sums_out) -> ()");
  library.def(
      "apply_rope_backward_into(Tensor dy, Tensor? x, Tensor cos, Tensor sin, Tensor? "
      "position_ids, int pairing, int table, int rotary_dim, Tensor(x!)? dx, Tensor(c!)? dcos, "
      "Tensor(s!)? dsin) -> ()");
  library.def(
      "rope_backward_into(Tensor dy, Tensor positions, str rope, int layout, bool shift, "
      "Tensor(x!) dx) -> ()");
  library.def(
      "qk_norm_rope_backward_into(Tensor dq_out, Tensor dk_out, Tensor q, Tensor k, Tensor? "
      "q_weight, Tensor? k_weight, Tensor positions, str rope, int layout, bool norm, float eps, "
      "float weight_offset, Tensor(q!)? dq, Tensor(k!)? dk, Tensor(a!)? dq_weight, Tensor(b!)? "
      "dk_weight) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(mortar, CPU, library) { implement_gradients(library); }
STABLE_TORCH_LIBRARY_IMPL(mortar, CUDA, library) { implement_gradients(library); }

}  // namespace mortar::plugin
