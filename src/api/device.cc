#include "mortar/device.h"

#include <new>

#include "api/context.h"
#include "ops/checker.h"

namespace mortar::api {
namespace {

constexpr std::align_val_t kAlignment{256};

struct FaultText {
  Status status;
  const char* text;
};

constexpr FaultText kFaultTexts[core::kFaults] = {
    {Status::out_of_range, "position_ids must index the tables' rows"},
    {Status::out_of_range, "slots must be -1 or among the cache's slots"},
    {Status::out_of_range, "a static scale must be finite and at least 2^-126"},
    {Status::out_of_range, "a static zero_point must be a whole number in the codes' range"},
    {Status::invalid_argument, "stats must be statistics of the call's own kind and options"},
    {Status::out_of_range, "targets must be ignore_index or index the row's columns"},
    {Status::out_of_range, "outer_scale must be from 2^-115 to 2^117"},
    {Status::invalid_argument, "without weight_sums, x's zero point must be 0"},
};

bool read_stream(ops::Checker& check, const mortar_launch* given, void*& stream) {
  mortar_launch launch{};
  if (given != nullptr && !check.read("launch", given, launch)) return false;
  stream = launch.stream;
  return true;
}

}  // namespace
}  // namespace mortar::api

using namespace mortar;

mortar_status mortar_synchronize(const mortar_context* context, const mortar_launch* launch,
                                 mortar_error* error) {
  ops::Checker check("synchronize", error);
  void* stream = nullptr;
  const bool waited = check.given("context", context) && api::read_stream(check, launch, stream) &&
                      context->gpu != nullptr && check.went_well(context->gpu->wait(stream));
  for (int32_t fault = 0; waited && fault < core::kFaults; ++fault) {
    if (!context->gpu->take(core::Fault{fault})) continue;
    const auto [status, text] = api::kFaultTexts[fault];
    check.fail(status, "%s, got another in an earlier call on %s", text, context->device.c_str());
    break;
  }
  return check.status();
}

mortar_status mortar_allocate(const mortar_context* context, size_t bytes, void** data,
                              mortar_error* error) {
  ops::Checker check("allocate", error);
  if (!check.given("the result's address", static_cast<void*>(data))) return check.status();
  *data = nullptr;
  if (!check.given("context", context) || bytes == 0) return check.status();
  if (context->gpu != nullptr) {
    std::byte* memory = nullptr;
    if (check.went_well(context->gpu->allocate(bytes, memory))) *data = memory;
  } else if (bytes <= PTRDIFF_MAX) {
    *data = operator new(bytes, api::kAlignment, std::nothrow);
  }
  if (*data == nullptr && check.status() == MORTAR_OK) {
    check.fail(Status::out_of_memory, "out of memory for %zu bytes", bytes);
  }
  return check.status();
}

void mortar_free(const mortar_context* context, void* data) {
  if (context == nullptr || data == nullptr) return;
  if (context->gpu != nullptr) return context->gpu->release(static_cast<std::byte*>(data));
  operator delete(data, api::kAlignment);
}

mortar_status mortar_stream_create(const mortar_context* context, void** stream,
                                   mortar_error* error) {
  ops::Checker check("stream_create", error);
  if (!check.given("the result's address", static_cast<void*>(stream))) return check.status();
  *stream = nullptr;
  if (check.given("context", context) && context->gpu != nullptr) {
    check.went_well(context->gpu->create_stream(*stream));
  }
  return check.status();
}

void mortar_stream_destroy(const mortar_context* context, void* stream) {
  if (context != nullptr && context->gpu != nullptr && stream != nullptr) {
    context->gpu->destroy_stream(stream);
  }
}

mortar_status mortar_copy(const mortar_context* context, const mortar_copy_args* given,
                          const mortar_launch* launch, mortar_error* error) {
  ops::Checker check("copy", error);
  mortar_copy_args args;
  void* stream = nullptr;
  const bool copies = check.given("context", context) && check.read("args", given, args) &&
                      api::read_stream(check, launch, stream) &&
                      check.option("direction", args.direction, MORTAR_COPY_ON_DEVICE) &&
                      args.bytes > 0 && check.given("from", args.from) &&
                      check.given("to", args.to);
  if (copies && context->gpu != nullptr) {
    check.went_well(context->gpu->copy(args.direction, args.from, args.to, args.bytes, stream));
  } else if (copies) {
    std::memmove(args.to, args.from, args.bytes);
  }
  return check.status();
}
