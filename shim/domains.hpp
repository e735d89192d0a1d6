// Address handles, for the calls that make one on the way.
#pragma once

#include "shim/device.hpp"

namespace rdmashim {

Result<> create_ah(Device& device, ibv_pd* pd, const ibv_ah_attr& attr, ibv_ah** ah);

}  // namespace rdmashim
