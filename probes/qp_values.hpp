// Values for a scratch QP that are valid on every device, and that a query can tell from what was there
// before.
#pragma once

#include <infiniband/verbs.h>

#include <optional>

#include "compat/ports.hpp"

namespace rdmashim {

// Returns attributes for the next ibv_modify_qp, with every field set. The QP is addressed to itself, on
// `port`.
ibv_qp_attr next_values(const ibv_qp_attr& current, const ibv_qp& qp, const Port& port,
                        const ibv_device_attr_ex& device);

// Whether `got` holds what `asked` set under this bit. Empty for a bit that no query returns.
std::optional<bool> reads_back(unsigned bit, const ibv_qp_attr& asked, const ibv_qp_attr& got);

}  // namespace rdmashim
