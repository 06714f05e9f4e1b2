// Runs a problem on ggml's Vulkan back end. The library is opened at run time, and all that it
// hands out is opaque, so none of its headers is needed.
#pragma once

#include <dlfcn.h>

#include "problems/compare.h"
#include "problems/norms.h"

namespace mortar::tools {

class Ggml {
 public:
  using Handle = void*;

  explicit Ggml(const std::string& file) : library_(dlopen(file.c_str(), RTLD_NOW)) {
    if (library_ == nullptr) throw Failure(dlerror());  // NOLINT(concurrency-mt-unsafe)
    expect(call<int>("ggml_backend_vk_get_device_count") > 0,
           "ggml finds no device. It takes a software driver only with GGML_VK_VISIBLE_DEVICES=0");
    backend_ = own(call("ggml_backend_vk_init", size_t{0}), "ggml_backend_free");
  }

  // The arguments must have the types of the C declaration.
  template <class Result = Handle, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    return find<Result, Arguments...>(name)(arguments...);
  }

  template <class Result, class... Arguments>
  auto find(const char* name) const -> Result (*)(Arguments...) {
    void* function = dlsym(library_, name);
    expect(function != nullptr, std::string("ggml has no ") + name);
    return reinterpret_cast<Result (*)(Arguments...)>(function);
  }

  std::shared_ptr<void> own(Handle handle, const char* release) const {
    expect(handle != nullptr, std::string("ggml gave nothing for ") + release);
    return {handle, find<void, Handle>(release)};
  }

  Handle backend() const { return backend_.get(); }
  std::string device() const {
    return call<const char*>("ggml_backend_dev_description",
                             call("ggml_backend_get_device", backend()));
  }

 private:
  Handle library_;
  std::shared_ptr<void> backend_;
};

// A RoPE or an RMSNorm problem, `calls` times over, each into an output of its own.
class GgmlGraph {
 public:
  using Handle = Ggml::Handle;

  GgmlGraph(const Ggml& ggml, const Problem& problem, int64_t calls) : ggml_(ggml) {
    struct InitParams {
      size_t mem_size = size_t{1} << 22;
      void* mem_buffer = nullptr;
      bool no_alloc = true;
    };
    context_ = ggml.own(ggml.call("ggml_init", InitParams{}), "ggml_free");
    graph_ = ggml.call("ggml_new_graph", context_.get());
    const Array& x = problem.inputs[0];
    const Array& other = problem.inputs[1];  // the positions, or any weight
    Handle first = tensor(x, x.sizes());
    Handle second = other ? tensor(other, {other.count()}) : nullptr;
    for (int64_t i = 0; i < calls; ++i) {
      output_ = problem.rope ? rotate(first, second, *problem.rope) : normalize(first, second);
      ggml.call<void>("ggml_build_forward_expand", graph_, output_);
    }
    buffer_ = ggml.own(ggml.call("ggml_backend_alloc_ctx_tensors", context_.get(), ggml.backend()),
                       "ggml_backend_buffer_free");
    transfer("ggml_backend_tensor_set", first, x);
    if (other) transfer("ggml_backend_tensor_set", second, other);
  }

  // Returns when the device has finished.
  void run() const {
    if (compute_(ggml_.backend(), graph_) != 0) throw Failure("ggml's graph failed");
  }
  void download(const Array& output) const { transfer("ggml_backend_tensor_get", output_, output); }

 private:
  Handle tensor(const Array& array, Shape shape) const {
    constexpr int kF32 = 0, kF16 = 1, kI32 = 26;
    const DType dtype = array.type();
    const int type = dtype == DType::int32 ? kI32 : (dtype == DType::f16 ? kF16 : kF32);
    std::ranges::reverse(shape);
    return ggml_.call("ggml_new_tensor", context_.get(), type, static_cast<int>(shape.size()),
                      shape.data());
  }

  Handle rotate(Handle x, Handle positions, const Rope& rope) const {
    constexpr int kNormal = 0, kNeox = 2;
    return ggml_.call("ggml_rope", context_.get(), x, positions,
                      static_cast<int>(rope.rotary_dim()),
                      rope.pairing() == Pairing::half ? kNeox : kNormal);
  }

  // The back end fuses these two nodes.
  Handle normalize(Handle x, Handle weight) const {
    Handle normed = ggml_.call("ggml_rms_norm", context_.get(), x, NormSpec{}.eps);
    return weight != nullptr ? ggml_.call("ggml_mul", context_.get(), normed, weight) : normed;
  }

  void transfer(const char* function, Handle tensor, const Array& array) const {
    ggml_.call<void>(function, tensor, array.data, size_t{0}, static_cast<size_t>(array.bytes()));
  }

  const Ggml& ggml_;
  int (*compute_)(Handle, Handle) = ggml_.find<int, Handle, Handle>("ggml_backend_graph_compute");
  std::shared_ptr<void> context_;
  std::shared_ptr<void> buffer_;
  Handle graph_ = nullptr;
  Handle output_ = nullptr;
};

}  // namespace mortar::tools
