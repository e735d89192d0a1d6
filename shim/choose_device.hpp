// The device to open: the one that the program names, or the best that RDMASHIM_DEVICE and the selector
// allow.
#pragma once

#include "compat/verbs.hpp"
#include "shim/selector.hpp"

namespace rdmashim {

struct ChosenDevice {
  Owned<ibv_context> context;
  Selector selector;                   // the caller's, with the ports that RDMASHIM_DEVICE names
  std::optional<std::string> skipped;  // the devices that were passed over; empty if the caller named one
};

// `name` may be null.
Result<ChosenDevice> choose_device(const char* name, const Selector& selector);

}  // namespace rdmashim
