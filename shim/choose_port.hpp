// The port and the GID to talk through.
#pragma once

#include "shim/device.hpp"

namespace rdmashim {

// The best port that the device's selector allows, with nothing said of the others.
Result<rdmashim_port> default_port(Device& device);

}  // namespace rdmashim
