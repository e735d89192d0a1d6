#include "shim/entry.hpp"

#include <exception>

namespace rdmashim {
namespace {

// The device's own log is left out, since its callback may be what threw.
rdmashim_status publish_internal_error(const char* what) try {
  const Error error("internal_error", text("an exception was thrown: {}", what));
  Log().write(error);
  return set_caught_error(error);
} catch (const std::bad_alloc&) {
  return set_out_of_memory();
}

}  // namespace

rdmashim_status publish(Device* device, Error error) {
  if (device == nullptr) return set_last_error(error);
  if (error.device.empty()) error.device = device->name();
  // The callback goes first, since it may make calls of its own.
  if (error.reason != "queue_full" && error.reason != "rate_paced") device->log().write(error);
  return set_last_error(error);
}

Error null_argument(const char* argument) {
  return Error("bad_argument", text("the argument `{}` is NULL", argument)).in(argument);
}

rdmashim_status publish_null(Device* device, const char* argument) {
  return publish(device, null_argument(argument));
}

rdmashim_status publish_exception() {
  // What is not a C++ exception is pthread_exit() or a cancellation, and must go on.
  if (!std::current_exception()) throw;
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return set_out_of_memory();
  } catch (const std::exception& thrown) {
    return publish_internal_error(thrown.what());
  } catch (...) {
    return publish_internal_error("it is not a std::exception");
  }
}

}  // namespace rdmashim
