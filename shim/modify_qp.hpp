// Modifying a QP, with the fallbacks for a rate limit.
#pragma once

#include "shim/device.hpp"

namespace rdmashim {

Result<> modify_qp(Device& device, ibv_qp* qp, ibv_qp_attr* attr, std::uint32_t mask);

}  // namespace rdmashim
