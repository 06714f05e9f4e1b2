#include "provider.h"

#include <charconv>

#include "crossings.h"
#include "mortar/device.hpp"

namespace mortar::ort {
namespace {

struct Compiled : OrtNodeComputeInfo {
  Compiled(std::function<void(const Call&)> given, Slots places, Pool& memory, Queue& stream)
      : OrtNodeComputeInfo{},
        kernel(std::move(given)),
        slots(std::move(places)),
        pool(memory),
        queue(stream) {
    ort_version_supported = ORT_API_VERSION;
    CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
      *state = nullptr;
      return nullptr;
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
    Compute = [](OrtNodeComputeInfo* info, void*, OrtKernelContext* context) {
      const auto& self = *static_cast<Compiled*>(info);
      OrtStatus* status = guarded([&] { self.kernel(Call(context, self.slots, self.pool)); });
      self.queue.note_launch();
      return status;
    };
  }

  std::function<void(const Call&)> kernel;
  Slots slots;
  Pool& pool;
  Queue& queue;
};

std::vector<std::string> names_of(const std::vector<Value>& values) {
  std::vector<std::string> names(values.size());
  std::ranges::transform(values, names.begin(), &Value::name);
  return names;
}

// The runtime orders a fused node's operands as it likes, and drops the outputs that nothing uses.
std::vector<size_t> find_slots(const std::vector<std::string>& names,
                               const std::vector<Ort::ConstValueInfo>& operands) {
  std::vector<size_t> slots(names.size(), Slots::kAbsent);
  for (size_t slot = 0; slot < operands.size(); ++slot) {
    const std::string name = Value(operands[slot]).name();
    for (size_t i = 0; i < names.size(); ++i) {
      if (!name.empty() && names[i] == name) slots[i] = slot;
    }
  }
  return slots;
}

std::shared_ptr<void> choose_stream(const Device& device, Ort::ConstSessionOptions options) {
  const std::string given =
      options.GetConfigEntryOrDefault("ep.mortarexecutionprovider.user_compute_stream", "");
  if (given.empty()) return create_stream(device.context);
  uintptr_t address = 0;
  const char* end = given.data() + given.size();
  const auto [parsed, problem] = std::from_chars(given.data(), end, address);
  if (!device.is_gpu || problem != std::errc() || parsed != end) {
    const std::string message =
        "user_compute_stream must be a CUDA stream's address in decimal, on a CUDA device, got \"" +
        given + "\" on " + device.context.device();
    throw Error(Status::invalid_argument, message.c_str());
  }
  return {std::bit_cast<void*>(address), [](void*) {}};
}

}  // namespace

Provider::Provider(std::shared_ptr<const Device> device, const OrtSessionOptions* options,
                   const OrtLogger* logger)
    : OrtEp{},
      device_(std::move(device)),
      pool_(std::make_shared<Pool>(device_, /*keeps=*/true)),
      queue_(std::make_shared<Queue>(device_,
                                     choose_stream(*device_, Ort::ConstSessionOptions(options)))),
      crossings_(device_->is_gpu ? register_crossings(*device_) : Ort::KernelRegistry(nullptr)),
      logger_(logger) {
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
    return guarded([&] { static_cast<Provider*>(self)->choose(Ort::ConstGraph(graph), support); });
  };
  Compile = [](OrtEp* self, const OrtGraph**, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** compiled, OrtNode**) noexcept {
    return guarded([&] {
      for (size_t i = 0; i < count; ++i) {
        compiled[i] = static_cast<Provider*>(self)->compile(Ort::ConstNode(fused[i]));
      }
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** compiled, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<Compiled*>(compiled[i]);
  };
  GetKernelRegistry = [](OrtEp* self, const OrtKernelRegistry** registry) noexcept -> OrtStatus* {
    *registry = static_cast<Provider*>(self)->crossings_;
    return nullptr;
  };
  OnRunEnd = [](OrtEp* self, const OrtRunOptions*, bool waits) noexcept {
    return waits ? guarded([&] { static_cast<Provider*>(self)->queue_->finish(); }) : nullptr;
  };
  CreateAllocator = [](OrtEp* self, const OrtMemoryInfo*, OrtAllocator** made) noexcept {
    return guarded([&] { *made = make_allocator(static_cast<Provider*>(self)->pool_); });
  };
  CreateSyncStreamForDevice = [](OrtEp* self, const OrtMemoryDevice*,
                                 OrtSyncStreamImpl** made) noexcept {
    return guarded([&] { *made = make_stream(static_cast<Provider*>(self)->queue_); });
  };
}

std::optional<Match> Provider::match(Node node, const Taken& taken) const {
  try {
    std::optional<Match> found = match_norm(node, taken);
    if (!found) found = match_lp_norm(node);
    if (!found) found = match_rope(node, device_->is_gpu);
    return found ? found : match_quantize(node);
  } catch (const Declined& reason) {
    const std::string message =
        "Mortar declines " + node.type() + " '" + node.name() + "': " + reason.what();
    ORT_CXX_LOG(logger_, ORT_LOGGING_LEVEL_INFO, message.c_str());
    return {};
  }
}

void Provider::choose(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support) {
  chosen_.clear();
  Taken taken;
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    const std::optional<Match> found = match(Node(node), taken);
    if (!found) continue;
    std::vector<const OrtNode*> nodes(found->nodes.size());
    std::ranges::transform(found->nodes, nodes.begin(), &Node::get);
    taken.insert(nodes.begin(), nodes.end());
    Ort::ThrowOnError(provider_api().EpGraphSupportInfo_AddNodesToFuse(support, nodes.data(),
                                                                       nodes.size(), nullptr));
    chosen_[found->outputs[0].name()] = {names_of(found->inputs), names_of(found->outputs),
                                         found->kernel};
  }
}

OrtNodeComputeInfo* Provider::compile(Ort::ConstNode fused) const {
  for (const Ort::ConstValueInfo& output : fused.GetOutputs()) {
    const auto found = chosen_.find(output.GetName());
    if (found == chosen_.end()) continue;
    const Choice& choice = found->second;
    Slots slots{find_slots(choice.inputs, fused.GetInputs()),
                find_slots(choice.outputs, fused.GetOutputs())};
    return new Compiled(choice.kernel, std::move(slots), *pool_, *queue_);
  }
  throw std::logic_error("Mortar was asked to compile a node that it had not chosen");
}

}  // namespace mortar::ort
