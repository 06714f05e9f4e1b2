// Mortar inside a runtime that has its own device, buffers and command buffer.
#pragma once

#include "../../../examples/vulkan_host.h"
#include "problems/problem.h"
#include "spy.h"

namespace mortar::tools {

const host::Instance& instance();
bool has_small_storage();

// Making one resets the spy, through which its context sees the driver.
class Embedded {
 public:
  struct Options {
    bool small_storage = false;
    Spy spy;
    const host::Device* device = nullptr;  // by default one that all share, with its cache
    bool float_controls = false;
  };
  using Work = std::function<void(const Launch&)>;

  Embedded() : Embedded(Options{}) {}
  explicit Embedded(const Options& options);

  // The same views of copies in imported buffers. The host must not read their elements.
  Array of(const Array& array);
  Problem of(const Problem& problem);
  // Copies back all the memory that the arrays lie in.
  void download(const Arrays& arrays) const;

  // Records and submits the work, and reports any fault.
  void submit(const Work& work);
  // Prepares it only if it must, since drivers compile slowly. The results are in the problem's
  // outputs.
  void run(const Problem& problem);
  Arrays solve(const Problem& problem);

  const host::Device& device;
  const Context context;

 private:
  struct Copy {
    Copy(const Embedded& owner, const Array& array);

    Array host;
    host::Buffer buffer;
    std::shared_ptr<std::byte> address;
  };

  vulkan::Stream stream_{context};
  std::map<const std::byte*, Copy> copies_;
};

}  // namespace mortar::tools
