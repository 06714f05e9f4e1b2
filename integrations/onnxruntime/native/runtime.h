// ONNX Runtime's API. The plug-in does not link it: the runtime hands it over when it loads us.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "mortar/types.hpp"

namespace mortar::ort {

constexpr const char* kProviderName = "MortarExecutionProvider";

// A runtime that loads providers has it.
inline const OrtEpApi& provider_api() { return *Ort::GetApi().GetEpApi(); }

// None where Mortar has no such type.
inline DType dtype_of(ONNXTensorElementDataType type) {
  switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return DType::f32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return DType::f16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16: return DType::bf16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: return DType::uint8;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: return DType::int32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: return DType::int64;
    default: return DType::none;
  }
}

// Runs what the runtime has called, which must answer with a status and not an exception.
template <class Body>
OrtStatus* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Error& error) {
    const bool of_device =
        error.status() == Status::device_error || error.status() == Status::out_of_memory;
    return Ort::GetApi().CreateStatus(of_device ? ORT_FAIL : ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace mortar::ort
