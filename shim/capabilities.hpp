// Programs look before they ask, so what a device reports must agree with the policy.
#pragma once

#include "shim/device.hpp"

namespace rdmashim {

// Clears what the policy withholds, and sets what an allowed fallback supplies.
void apply_policy(const Policy& policy, ibv_device_attr_ex& attr);

// The part of that which lowers limits.
void lower_limits(const Policy& policy, ibv_device_attr& attr);

}  // namespace rdmashim
