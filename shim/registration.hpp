// Registering one range, with the fallbacks.
#pragma once

#include "shim/device.hpp"

namespace rdmashim {

Result<Owned<ibv_mr>> register_region(Device& device, const rdmashim_region& region);

}  // namespace rdmashim
