// Keeps copies of arrays in a GPU's own memory, as a runtime would have them.
#pragma once

#include <map>

#include "problems/problem.h"

namespace mortar::tools {

bool is_gpu(const Context& context);
bool is_vulkan(const Context& context);

class Mirror {
 public:
  explicit Mirror(const Context& gpu) : gpu_(gpu) {}

  // The host must not read the results' elements. Arrays that shared memory still do.
  Array of(const Array& array);
  Problem of(const Problem& problem);

  // These copy all the memory that the arrays lie in.
  void upload(const Arrays& arrays) { transfer(arrays, Direction::to_device); }
  void download(const Arrays& arrays) { transfer(arrays, Direction::to_host); }

 private:
  struct Pair {
    Array host;
    std::shared_ptr<std::byte> device;
  };

  void transfer(const Arrays& arrays, Direction direction);

  const Context& gpu_;
  std::map<const std::byte*, Pair> pairs_;
};

}  // namespace mortar::tools
