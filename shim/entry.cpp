#include "shim/entry.hpp"

namespace rdmashim {

rdmashim_status publish(Device* device, Error error) {
  if (device == nullptr) return set_last_error(error);
  if (error.device.empty()) error.device = device->name();
  // The callback goes first, since it may make calls of its own.
  if (error.reason != "queue_full" && error.reason != "rate_paced") device->log().write(error);
  return set_last_error(error);
}

rdmashim_status publish_null(Device* device, const char* argument) {
  return publish(device, Error("bad_argument", text("the argument `{}` is NULL", argument)).in(argument));
}

}  // namespace rdmashim
