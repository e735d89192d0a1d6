// Connects two QPs of one iWARP port over the port's own IP address.
#pragma once

#include <memory>

#include "compat/ports.hpp"

namespace rdmashim {

// The connection lasts as long as the result does. `node_guid` is that of the QPs' device.
Result<std::shared_ptr<void>> connect_iwarp(const Port& port, std::uint64_t node_guid, const ibv_qp& sender,
                                            const ibv_qp& receiver);

}  // namespace rdmashim
