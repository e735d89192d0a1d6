// Connects two QPs of one iWARP port through librdmacm, over the port's own IP address.
#pragma once

#include <memory>

#include "compat/ports.hpp"

namespace rdmashim {

// The connection lasts as long as the result does.
Result<std::shared_ptr<void>> connect_iwarp(const Port& port, const ibv_qp& sender, const ibv_qp& receiver);

}  // namespace rdmashim
