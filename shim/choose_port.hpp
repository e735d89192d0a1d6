// The port and the GID to talk through.
#pragma once

#include "shim/device.hpp"

namespace rdmashim {

Result<rdmashim_port> choose_port(Device& device, const rdmashim_wish& wish);

}  // namespace rdmashim
