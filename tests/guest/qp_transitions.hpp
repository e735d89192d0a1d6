// The InfiniBand QP state machine: which attributes each transition needs and which it may carry.
#pragma once

#include <infiniband/verbs.h>

#include <span>

#include "tests/guest/device.hpp"

namespace rdmashim::test {

struct Transition {
  ibv_qp_type type;
  ibv_qp_state from;
  ibv_qp_state to;
  unsigned required;  // besides IBV_QP_STATE
  unsigned optional;
};

// The transitions of RC, UC and UD that a program can cause without traffic, except those to RESET and ERR.
std::span<const Transition> transitions();

// A valid value for every attribute, not zero where there is a choice, addressed to a QP on the same port.
ibv_qp_attr valid_attributes(const Device& device, uint32_t peer_qp_number);

// Makes one transition with its required attributes and the extra ones. Returns 0 or an errno.
int modify(ibv_qp* qp, const Transition& transition, ibv_qp_attr attributes, unsigned extra_mask = 0);

// Takes a QP from RESET through INIT, RTR and RTS to SQD, stopping at the given state. Returns 0 or an errno.
int bring_to(ibv_qp* qp, ibv_qp_state state, const ibv_qp_attr& attributes);

ibv_qp_attr query(ibv_qp* qp);

}  // namespace rdmashim::test
