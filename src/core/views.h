// Calls visit(view) on each view of a task, the absent ones included.
#pragma once

#include "core/gradients.h"

namespace mortar::core {

template <class Visit>
void for_each_view(View& view, const Visit& visit) {
  visit(view);
}

template <class Stage, class Visit>
void for_each_view(std::optional<Stage>& stage, const Visit& visit) {
  if (stage) for_each_view(*stage, visit);
}

template <class Visit, class... Members>
void visit_members(const Visit& visit, Members&... members) {
  (for_each_view(members, visit), ...);
}

void for_each_view(AddStage& add, const auto& visit) {
  visit_members(visit, add.residual, add.sum);
}

void for_each_view(NormStage& norm, const auto& visit) {
  visit_members(visit, norm.weight, norm.bias, norm.mean, norm.inv_std, norm.split.partial,
                norm.split.combined);
}

void for_each_view(QuantStage& quant, const auto& visit) {
  visit_members(visit, quant.smooth, quant.static_scale, quant.static_zero_point, quant.scale,
                quant.zero_point, quant.code_sums, quant.split.partial, quant.split.combined);
}

void for_each_view(PositionAngles& angles, const auto& visit) { visit(angles.positions); }

void for_each_view(TableAngles& tables, const auto& visit) {
  visit_members(visit, tables.cos.view, tables.sin.view, tables.ids);
}

void for_each_view(CacheStage& stage, const auto& visit) {
  visit_members(visit, stage.source, stage.scale, stage.cache);
}

void for_each_view(RowTask& task, const auto& visit) {
  visit_members(visit, task.x, task.add, task.norm, task.quant, task.out);
}

void for_each_view(CombineTask& task, const auto& visit) {
  visit_members(visit, task.parts, task.out);
}

void for_each_view(DequantizeTask& task, const auto& visit) {
  visit_members(visit, task.values, task.scale, task.zero_point, task.out);
}

void for_each_view(HeadTask& task, const auto& visit) {
  visit_members(visit, task.x, task.out, task.positions, task.tables, task.norm);
}

void for_each_view(QkvTask& task, const auto& visit) {
  visit_members(visit, task.q, task.k, task.slots, task.k_cache, task.v_cache);
}

void for_each_view(TablesTask& task, const auto& visit) {
  visit_members(visit, task.angles, task.cos, task.sin);
}

void for_each_view(NormGradientTask& task, const auto& visit) {
  visit_members(visit, task.turn, task.dy, task.x, task.norm, task.dsum, task.dx, task.dresidual,
                task.row_sums, task.row_sums_out, task.sums.out[0], task.sums.out[1]);
}

void for_each_view(TableGradientTask& task, const auto& visit) {
  visit_members(visit, task.dy, task.x, task.sums.out[0], task.sums.out[1]);
}

}  // namespace mortar::core
