#include "arrays.h"

#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>
#include <bit>

namespace mortar::python {
namespace {

struct Format {
  DType dtype;
  nb::dlpack::dtype dlpack;
  const char* numpy_name;
  int numpy_number = -1;
};

// import_numpy fills in the numbers.
std::array formats = {
    Format{DType::f32, {2, 32, 1}, "float32"},
    Format{DType::f16, {2, 16, 1}, "float16"},
    Format{DType::bf16, {4, 16, 1}, "bfloat16"},
    Format{DType::int8, {0, 8, 1}, "int8"},
    Format{DType::uint8, {1, 8, 1}, "uint8"},
    Format{DType::fp8_e4m3, {10, 8, 1}, "float8_e4m3fn"},
    Format{DType::fp8_e5m2, {12, 8, 1}, "float8_e5m2"},
    Format{DType::fp8_e8m0, {14, 8, 1}, "float8_e8m0fnu"},
    Format{DType::int32, {0, 32, 1}, "int32"},
    Format{DType::int64, {0, 64, 1}, "int64"},
    Format{DType::int64, {0, 64, 1}, "longlong"},
};

nb::handle chosen_device;
nb::handle host_contexts;
nb::handle objection;  // mortar._torch's

std::string attribute_text(nb::handle array, const char* name) {
  const nb::object value = nb::getattr(array, name, nb::str("another"));
  return nb::str(nb::handle(value)).c_str();
}

[[noreturn]] void refuse_dtype(const Argument& argument, nb::handle array) {
  argument.refuse(Status::unsupported_dtype,
                  "have a dtype that Mortar takes (f32, f16 or bf16; int32 or int64 for indices; "
                  "int8, uint8 or fp8 for codes)",
                  attribute_text(array, "dtype"));
}

// A library that can't export fp8 lends the bytes, and the array's own dtype says what they are.
DType dtype_of_bytes(nb::handle array) {
  const std::string name = attribute_text(array, "dtype");
  const auto* format = std::ranges::find(formats, name, &Format::numpy_name);
  return format != formats.end() && size_of(format->dtype) == 1 ? format->dtype : DType::uint8;
}

Tensor start_tensor(const Argument& argument, const void* data, DType dtype, size_t rank) {
  if (rank > MORTAR_MAX_RANK) {
    argument.refuse(Status::invalid_shape, "have at most 8 axes", std::to_string(rank));
  }
  Tensor tensor;
  tensor.data = const_cast<void*>(data);
  tensor.dtype = static_cast<mortar_dtype>(dtype);
  tensor.rank = static_cast<int32_t>(rank);
  return tensor;
}

Tensor view_numpy(const Argument& argument, nb::handle object, bool written) {
  auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
  const auto* format = std::ranges::find(formats, PyArray_TYPE(array), &Format::numpy_number);
  if (format == formats.end() || PyArray_ISBYTESWAPPED(array)) refuse_dtype(argument, object);
  if (written && !PyArray_ISWRITEABLE(array)) {
    argument.refuse(Status::invalid_argument, "be writable", "a read-only array");
  }
  Tensor tensor = start_tensor(argument, PyArray_DATA(array), format->dtype, PyArray_NDIM(array));
  const int64_t bytes = size_of(format->dtype);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    const int64_t stride = PyArray_STRIDE(array, axis);
    tensor.shape[axis] = PyArray_DIM(array, axis);
    tensor.strides[axis] = stride >> std::countr_zero(static_cast<uint64_t>(bytes));
    if ((stride & (bytes - 1)) != 0 && tensor.shape[axis] > 1) {
      argument.refuse(Status::invalid_argument, "have strides of whole elements",
                      "one of " + std::to_string(stride) + " bytes");
    }
  }
  return tensor;
}

// The torch module if `array` is one of its tensors. Mortar never imports it.
nb::handle torch_of(nb::handle array) {
  const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  const bool is_tensor = torch && !torch.is_none() && nb::isinstance(array, torch.attr("Tensor"));
  return is_tensor ? torch : nb::handle();
}

nb::handle helper(const char* module, const char* name) {
  return nb::object(nb::module_::import_(module).attr(name)).release();
}

void check_torch_tensor(const Argument& argument, nb::handle torch, nb::handle tensor) {
  const nb::object found = objection(torch, tensor);
  if (found.is_none()) return;
  const auto text = [&](int i) { return std::string(nb::str(nb::handle(found[i])).c_str()); };
  argument.refuse(text(0) == "unsupported" ? Status::unsupported : Status::invalid_argument,
                  text(1), text(2));
}

[[noreturn]] void refuse_device(const Argument& argument, const std::string& device) {
  argument.refuse(Status::unsupported, "be on the CPU or on CUDA", device);
}

bool is_cuda(int32_t device_type) {
  return device_type == nb::device::cuda::value || device_type == nb::device::cuda_managed::value;
}

std::string name_of(Gpu gpu) { return gpu ? "cuda:" + std::to_string(*gpu) : "cpu"; }

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
  nb::module_::import_("ml_dtypes");  // registers bf16 and fp8 by name
  const nb::object dtype = nb::module_::import_("numpy").attr("dtype");
  for (Format& format : formats)
    format.numpy_number = nb::cast<int>(dtype(format.numpy_name).attr("num"));
}

void use_contexts(nb::object chosen, nb::object contexts) {
  chosen_device = chosen.release();
  host_contexts = contexts.release();
  objection = helper("mortar._torch", "objection");
}

nb::object to_dlpack(nb::handle array) {
  const Tensor tensor = Call("to_dlpack").view({"to_dlpack", "array"}, array, true);
  const auto* format = std::ranges::find(formats, DType{tensor.dtype}, &Format::dtype);
  const std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.rank);
  return nb::ndarray<nb::array_api>(tensor.data, shape.size(), shape.data(), array, tensor.strides,
                                    format->dlpack, nb::device::cpu::value)
      .cast();
}

Gpu gpu_of(nb::handle array) {
  if (PyArray_Check(array.ptr())) return {};
  if (torch_of(array)) {
    if (!nb::cast<bool>(array.attr("is_cuda"))) return {};
    return nb::cast<int32_t>(array.attr("get_device")());
  }
  if (!nb::hasattr(array, "__dlpack_device__")) return {};
  const nb::object device = array.attr("__dlpack_device__")();
  const auto field = [&](int i) { return nb::cast<int32_t>(nb::int_(nb::object(device[i]))); };
  return is_cuda(field(0)) ? Gpu(field(1)) : Gpu();
}

void Call::require_same_device(const Argument& argument, Gpu gpu) {
  if (first_ == nullptr) {
    first_ = argument.name;
    gpu_ = gpu;
  } else if (gpu != gpu_) {
    argument.refuse(Status::invalid_argument,
                    "be an array on " + name_of(gpu_) + " as " + first_ + " is",
                    "values on " + name_of(gpu));
  }
}

Tensor Call::indices(const char* name, nb::handle given) {
  PyObject* object = given.ptr();
  if (!PyList_Check(object) && !PyTuple_Check(object) && !PyRange_Check(object)) {
    return view({operation, name}, given, false);
  }
  const nb::object convert = nb::module_::import_("mortar._arrays").attr("as_indices");
  return view({operation, name}, made_.emplace_back(convert(given)), false);
}

void Call::count_writes() const {
  for (const nb::object& tensor : written_)
    torch_of(tensor).attr("_C").attr("_increment_version")(nb::make_tuple(tensor));
}

Call::Place Call::place_on_host() {
  PyObject* choice = nullptr;
  if (PyContextVar_Get(chosen_device.ptr(), nullptr, &choice) != 0) throw nb::python_error();
  nb::object context = host_contexts[nb::steal(choice)];
  return {.context = nb::inst_ptr<Context>(context), .owner = std::move(context)};
}

Call::Place Call::place_on_gpu() const {
  return {nb::cast<const Context*>(loan_.attr("context")),
          {.stream = std::bit_cast<void*>(nb::cast<uintptr_t>(loan_.attr("stream")))},
          nb::cast<bool>(loan_.attr("waits"))};
}

Tensor Call::view(const Argument& argument, nb::handle array, bool written) {
  if (array.is_none()) return {};
  const bool is_numpy = PyArray_Check(array.ptr());
  if (is_numpy) require_same_device(argument, {});
  const Tensor tensor =
      is_numpy ? view_numpy(argument, array, written) : view_dlpack(argument, array, written);
  double elements = 1;
  for (int axis = 0; axis < tensor.rank; ++axis)
    elements *= static_cast<double>(tensor.shape[axis]);
  max_elements_ = std::max(max_elements_, elements);
  return tensor;
}

// A capsule or an object from which nanobind can take one. Null for what has no DLPack.
nb::object Call::exported(const Argument& argument, nb::handle array) {
  const nb::handle torch = torch_of(array);
  if (!torch && !nb::hasattr(array, "__dlpack__")) return {};
  const bool is_host_tensor = torch && nb::cast<bool>(array.attr("is_cpu"));
  const Gpu gpu = is_host_tensor ? Gpu() : gpu_of(array);
  if (torch && !is_host_tensor && !gpu) refuse_device(argument, attribute_text(array, "device"));
  if (torch) check_torch_tensor(argument, torch, array);
  require_same_device(argument, gpu);
  if (gpu) {
    if (!loan_.is_valid()) loan_ = nb::module_::import_("mortar._gpus").attr("Loan")(array, *gpu);
    return loan_.attr("capsule")(array);
  }
  // A tensor's own __dlpack__ is several times slower, and refuses parameters even under no_grad.
  return torch ? torch.attr("_C").attr("_to_dlpack")(array) : nb::borrow(array);
}

Tensor Call::view_dlpack(const Argument& argument, nb::handle object, bool written) {
  const nb::object source = exported(argument, object);
  if (written && torch_of(object)) {
    written_.push_back(nb::borrow(object));
  } else if (written &&
             nb::cast<bool>(nb::module_::import_("mortar._arrays").attr("is_immutable")(object))) {
    argument.refuse(Status::invalid_argument, "be writable",
                    std::string("an immutable ") + nb::inst_name(object).c_str());
  }
  const auto take = [&](auto& taken) {
    return source.is_valid() && nb::try_cast(source, taken, false);
  };
  nb::ndarray<nb::ro> array;
  if (nb::ndarray<> writable; written && take(writable)) {
    array = nb::ndarray<nb::ro>(writable);
  } else if (!take(array)) {
    argument.refuse(Status::invalid_argument, "be an array with DLPack",
                    nb::inst_name(object).c_str());
  } else if (written) {
    argument.refuse(Status::invalid_argument, "be writable", "a read-only array");
  }
  if (gpu_ ? !is_cuda(array.device_type()) : array.device_type() != nb::device::cpu::value) {
    refuse_device(argument, "DLPack device type " + std::to_string(array.device_type()));
  }
  const auto* format = std::ranges::find(formats, array.dtype(), &Format::dlpack);
  if (format == formats.end()) refuse_dtype(argument, object);
  const DType dtype =
      gpu_ && format->dtype == DType::uint8 ? dtype_of_bytes(object) : format->dtype;
  Tensor tensor = start_tensor(argument, array.data(), dtype, array.ndim());
  std::copy_n(array.shape_ptr(), tensor.rank, tensor.shape);
  std::copy_n(array.stride_ptr(), tensor.rank, tensor.strides);
  borrowed_.push_back(std::move(array));
  return tensor;
}

}  // namespace mortar::python
