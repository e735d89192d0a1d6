// max_dest_rd_atomic on drivers with Driver::read_depth_must_not_rise. Some kernels free a QP's old responder
// resources by the new count, so a higher value than the QP has had, even 0 and even before a RESET, frees
// memory that is not theirs.
#pragma once

#include "shim/device.hpp"

namespace rdmashim {

// The max_dest_rd_atomic that the library must give this QP whatever the peer is: the one that it has, or
// for a QP that has none the largest. Empty on drivers that take any value.
Result<std::optional<std::uint8_t>> fixed_read_depth(Device& device, ibv_qp* qp);

// Logs a warning if the program is about to raise it. A fixed kernel carries that out, so it is not refused.
void warn_of_rising_read_depth(Device& device, ibv_qp* qp, const ibv_qp_attr& attr, std::uint32_t mask);

}  // namespace rdmashim
