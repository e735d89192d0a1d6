// The kernel core's table of QP state transitions.
#pragma once

#include <optional>

#include "tests/fakes/profiles.hpp"

namespace rdmashim::fake::kernel {

// The attr_mask bits of a transition, STATE aside.
struct Bits {
  std::uint32_t required = 0;
  std::uint32_t optional = 0;
};

// Empty if there is no such transition.
std::optional<Bits> transition(const Device& device, ibv_qp_type type, ibv_qp_state from, ibv_qp_state to);

}  // namespace rdmashim::fake::kernel
