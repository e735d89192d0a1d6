#include "shim/last_error.hpp"

#include <cerrno>

namespace rdmashim {
namespace {

constexpr rdmashim_error kOutOfMemory{
    .size = sizeof(rdmashim_error),
    .reason = "out_of_resources",
    .status = RDMASHIM_ERR_LIMIT,
    .layer = RDMASHIM_LAYER_HOST,
    .domain = RDMASHIM_DOMAIN_ERRNO,
    .code = ENOMEM,
    .call = "",
    .device = "",
    .field = "",
    .message = "the process is out of memory",
    .remedy = "free some, or raise `ulimit -v`",
    .text = "the process is out of memory [out_of_resources; host; ENOMEM]"};

thread_local constinit CError last;
thread_local constinit NativeFailure last_native;
thread_local constinit bool out_of_memory = false;
thread_local constinit bool was_thrown = false;
thread_local constinit FullQueueMemo<> full_queue;

}  // namespace

void CError::assign(const Error& error) {
  const std::string description = error.describe();
  char* next = strings_.data();
  const auto keep = [&](std::string_view words, std::size_t most) {
    const char* start = next;
    next += words.copy(next, most - 1);
    *next++ = '\0';
    return start;
  };
  view_ = {.size = sizeof view_,
           .reason = error.reason->id.data(),
           .status = static_cast<rdmashim_status>(error.error_class()),
           .layer = static_cast<rdmashim_layer>(error.layer),
           .refused_by = error.refused_by.bits(),
           .domain = static_cast<rdmashim_domain>(error.domain),
           .code = error.code,
           .likely = error.likely,
           .has_asked = error.asked.has_value(),
           .has_allowed = error.allowed.has_value(),
           .asked = error.asked.value_or(0),
           .allowed = error.allowed.value_or(0),
           .call = keep(error.call, 64),
           .device = keep(error.device, 64),
           .field = keep(error.field, 128),
           .message = keep(error.message, 1024),
           .remedy = keep(error.remedy, 768),
           .text = keep(description, 2048),
           .serial = view_.serial + 1};
}

rdmashim_status set_last_error(const Error& error) {
  last.assign(error);
  last_native = error.native;
  out_of_memory = false;
  was_thrown = false;
  full_queue = {};
  return last.get()->status;
}

NativeFailure last_native_failure() { return last_native; }

FullQueueMemo<>& last_full_queue() { return full_queue; }

bool last_error_was_thrown() { return was_thrown; }

rdmashim_status set_caught_error(const Error& error) {
  const rdmashim_status status = set_last_error(error);
  was_thrown = true;
  return status;
}

rdmashim_status set_out_of_memory() {
  last_native = {};
  out_of_memory = true;
  was_thrown = true;
  full_queue = {};
  return kOutOfMemory.status;
}

}  // namespace rdmashim

using namespace rdmashim;

const rdmashim_error* rdmashim_last_error() { return out_of_memory ? &kOutOfMemory : last.get(); }

const char* rdmashim_status_name(rdmashim_status status) {
  return status == RDMASHIM_EMPTY ? "empty" : name(static_cast<ErrorClass>(status)).data();
}

const char* rdmashim_layer_name(rdmashim_layer layer) { return name(static_cast<Layer>(layer)).data(); }
