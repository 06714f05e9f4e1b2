// Mortar in one session: it chooses nodes from each graph, and runs them.
#pragma once

#include "match.h"
#include "stream.h"

namespace mortar::ort {

class Provider : public OrtEp {
 public:
  Provider(std::shared_ptr<const Device> device, const OrtSessionOptions* options,
           const OrtLogger* logger);

 private:
  // A match, without the graph that it came from.
  struct Choice {
    std::vector<std::string> inputs;
    std::vector<std::string> outputs;
    std::function<void(const Call&)> kernel;
  };

  std::optional<Match> match(Node node, const Taken& taken) const;
  void choose(Ort::ConstGraph graph, OrtEpGraphSupportInfo* support);
  OrtNodeComputeInfo* compile(Ort::ConstNode fused) const;

  std::shared_ptr<const Device> device_;
  std::shared_ptr<Pool> pool_;
  std::shared_ptr<Queue> queue_;
  Ort::KernelRegistry crossings_;  // null on the CPU
  Ort::Logger logger_;
  std::map<std::string, Choice> chosen_;  // of the latest graph, by the name of the first output
};

}  // namespace mortar::ort
