#include "tests/fakes/kernel/commands.hpp"

#include <span>

#include "tests/fakes/kernel/kernel.hpp"

namespace rdmashim::fake::kernel {
namespace {

constexpr Command kLegacy[] = {
    {0, "GET_CONTEXT", 8, 8},
    {1, "QUERY_DEVICE", 8, 176},
    {2, "QUERY_PORT", 16, 40},
    {3, "ALLOC_PD", 8, 4},
    {4, "DEALLOC_PD", 4, 0},
    {5, "CREATE_AH", 56, 4, Op::ah},
    {8, "DESTROY_AH", 4, 0, Op::ah},
    {9, "REG_MR", 40, 12},
    {11, "REREG_MR", 48, 8, Op::rereg, 401},
    {13, "DEREG_MR", 4, 0},
    {14, "ALLOC_MW", 16, 8, Op::mw},
    {16, "DEALLOC_MW", 8, 0, Op::mw},
    {17, "CREATE_COMP_CHANNEL", 8, 4},
    {18, "CREATE_CQ", 32, 8},
    {19, "RESIZE_CQ", 16, 8, Op::resize_cq},
    {20, "DESTROY_CQ", 16, 8},
    {21, "POLL_CQ", 16, 8, Op::kernel_queues},
    {23, "REQ_NOTIFY_CQ", 8, 0, Op::notify_command},
    {24, "CREATE_QP", 56, 32},
    {25, "QUERY_QP", 16, 128, Op::query_qp},
    {26, "MODIFY_QP", 112, 0},
    {27, "DESTROY_QP", 16, 4},
    {28, "POST_SEND", 24, 4, Op::doorbell},
    {29, "POST_RECV", 24, 4, Op::kernel_queues},
    {30, "ATTACH_MCAST", 24, 0, Op::mcast},
    {31, "DETACH_MCAST", 24, 0, Op::mcast},
    {32, "CREATE_SRQ", 32, 16, Op::srq},
    {33, "MODIFY_SRQ", 16, 0, Op::srq},
    {34, "QUERY_SRQ", 16, 16, Op::query_srq},
    {35, "DESTROY_SRQ", 16, 4, Op::srq},
    {36, "POST_SRQ_RECV", 24, 4, Op::kernel_queues},
    {37, "OPEN_XRCD", 16, 4, Op::xrc},
    {38, "CLOSE_XRCD", 4, 0, Op::xrc},
    {39, "CREATE_XSRQ", 48, 16, Op::xrc},
    {40, "OPEN_QP", 32, 32, Op::xrc},
    {43, "a future command", 16, 8, Op::basic, kFuture},
};

constexpr Command kExtended[] = {
    {1, "extended QUERY_DEVICE", 8, 184, Op::query_device_ex, 401},
    {18, "extended CREATE_CQ", 32, 16, Op::cq_ex, 402},
    {24, "extended CREATE_QP", 56, 40, Op::qp_ex, 404},
    {26, "extended MODIFY_QP", 120, 0, Op::modify_qp_ex, 410},
    {50, "CREATE_FLOW", 24, 8, Op::flow, 401},
    {51, "DESTROY_FLOW", 8, 0, Op::flow, 401},
    {52, "CREATE_WQ", 32, 24, Op::flow, 409},
    {53, "MODIFY_WQ", 16, 0, Op::flow, 409},
    {54, "DESTROY_WQ", 8, 16, Op::flow, 409},
    {55, "CREATE_RWQ_IND_TBL", 8, 16, Op::flow, 409},
    {56, "DESTROY_RWQ_IND_TBL", 8, 0, Op::flow, 409},
    {57, "MODIFY_CQ", 16, 0, Op::modify_cq, 415},
    {59, "a future extended command", 16, 0, Op::basic, kFuture},
};

std::span<const Command> table(bool extended) {
  if (extended) return kExtended;
  return kLegacy;
}

}  // namespace

const Command* find_command(bool extended, unsigned number) {
  for (const Command& command : table(extended)) {
    if (command.number == number && tree() >= command.since) return &command;
  }
  return nullptr;
}

bool in_driver_mask(const Device& device, bool extended, unsigned number) {
  // rxe claims MODIFY_AH, QUERY_AH and PEEK_CQ.
  if (!extended && device.driver.is("rxe") && (number == 6 || number == 7 || number == 22)) return true;
  return find_for_device(device, extended, number) != nullptr;
}

const Command* find_for_device(const Device& device, bool extended, unsigned number) {
  const Command* command = find_command(extended, number);
  if (command == nullptr) return nullptr;
  const bool xsrq_with_any_srq = !extended && number == 39 && tree() >= 511;
  return driver_has(device, xsrq_with_any_srq ? Op::srq : command->needs) ? command : nullptr;
}

unsigned table_size(bool extended, const Device* device) {
  unsigned size = 1;
  for (const Command& command : table(extended)) {
    const Command* found = device != nullptr ? find_for_device(*device, extended, command.number)
                                             : find_command(extended, command.number);
    if (found != nullptr) size = command.number + 1;
  }
  return size;
}

}  // namespace rdmashim::fake::kernel
