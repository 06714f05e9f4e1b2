#include "backends/vulkan/pipelines.h"

namespace mortar::vulkan {
namespace {

void split(int64_t value, uint32_t& high, uint32_t& low) {
  high = static_cast<uint32_t>(value >> 32);
  low = static_cast<uint32_t>(value);
}

void add_loss(Dispatch& dispatch, const core::LossStage& loss) {
  Call& call = dispatch.call;
  split(loss.first_column, call.first_column_high, call.first_column_low);
  split(loss.ignore_index, call.ignored_high, call.ignored_low);
  call.label_smoothing = loss.label_smoothing;
  call.z_loss = loss.z_loss;
  dispatch.bind_entries(kIndices, loss.targets);
  dispatch.bind_entries(kOut, loss.out);
}

}  // namespace

void launch(Launcher& launcher, const core::SoftmaxTask& task) {
  Dispatch dispatch(task.out ? Shader::softmax : Shader::loss, task.grid);
  Call& call = dispatch.call;
  if (task.out || !task.split.combined) {
    dispatch.bind_chunks(kInput, task.x);
    dispatch.bind_chunks(kOut, task.out);
  } else {  // the statistics have all that a loss needs
    call.row_threads = 1;
    dispatch.steps = 0;
  }
  call.group_threads = call.row_threads;
  call.factor = task.logits.factor;
  call.gain = task.logits.gain;
  dispatch.set(kCapped, task.logits.softcap != 0);
  dispatch.set(kLogarithm, task.log);
  add_stats(dispatch, task.split);
  if (task.loss) add_loss(dispatch, *task.loss);
  dispatch.set(kWantsDepth, task.split.partial || call.label_smoothing != 0);
  launcher.launch(dispatch);
}

}  // namespace mortar::vulkan
