#include "tests/fakes/kernel/transitions.hpp"

#include "tests/fakes/kernel/kernel.hpp"

namespace rdmashim::fake::kernel {
namespace {

constexpr std::uint32_t kUd = bit(IBV_QPT_UD);
constexpr std::uint32_t kUc = bit(IBV_QPT_UC);
constexpr std::uint32_t kRc = bit(IBV_QPT_RC);
constexpr std::uint32_t kXrcSend = bit(IBV_QPT_XRC_SEND);
constexpr std::uint32_t kXrcRecv = bit(IBV_QPT_XRC_RECV);
constexpr std::uint32_t kConnected = kUc | kRc | kXrcSend | kXrcRecv;

constexpr std::uint32_t kCur = IBV_QP_CUR_STATE;
constexpr std::uint32_t kAccess = IBV_QP_ACCESS_FLAGS;
constexpr std::uint32_t kPkey = IBV_QP_PKEY_INDEX;
constexpr std::uint32_t kPort = IBV_QP_PORT;
constexpr std::uint32_t kQkey = IBV_QP_QKEY;
constexpr std::uint32_t kRnrTimer = IBV_QP_MIN_RNR_TIMER;
constexpr std::uint32_t kPath = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr std::uint32_t kResponder = IBV_QP_MAX_DEST_RD_ATOMIC | kRnrTimer;
constexpr std::uint32_t kRequester = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr std::uint32_t kRunning = kCur | IBV_QP_ALT_PATH | kAccess | IBV_QP_PATH_MIG_STATE;
constexpr std::uint32_t kDrained = IBV_QP_AV | IBV_QP_ALT_PATH | kAccess | kPkey | IBV_QP_PATH_MIG_STATE;
constexpr std::uint32_t kStart = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT;

struct Row {
  ibv_qp_state from;
  ibv_qp_state to;
  std::uint32_t types;
  Bits bits;
};

constexpr Row kRows[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, kUd, {kPkey | kPort | kQkey, 0}},
    {IBV_QPS_RESET, IBV_QPS_INIT, kConnected, {kPkey | kPort | kAccess, 0}},
    {IBV_QPS_RESET, IBV_QPS_INIT, bit(IBV_QPT_RAW_PACKET), {kPort, 0}},
    {IBV_QPS_INIT, IBV_QPS_INIT, kUd, {0, kPkey | kPort | kQkey}},
    {IBV_QPS_INIT, IBV_QPS_INIT, kConnected, {0, kPkey | kPort | kAccess}},
    {IBV_QPS_INIT, IBV_QPS_RTR, kUd, {0, kPkey | kQkey}},
    {IBV_QPS_INIT, IBV_QPS_RTR, kUc | kXrcSend, {kPath, IBV_QP_ALT_PATH | kAccess | kPkey}},
    {IBV_QPS_INIT, IBV_QPS_RTR, kRc | kXrcRecv, {kPath | kResponder, IBV_QP_ALT_PATH | kAccess | kPkey}},
    {IBV_QPS_RTR, IBV_QPS_RTS, kUd, {IBV_QP_SQ_PSN, kCur | kQkey}},
    {IBV_QPS_RTR, IBV_QPS_RTS, kUc, {IBV_QP_SQ_PSN, kRunning}},
    {IBV_QPS_RTR, IBV_QPS_RTS, kRc, {kStart | kRequester, kRunning | kRnrTimer}},
    {IBV_QPS_RTR, IBV_QPS_RTS, kXrcSend, {kStart | kRequester, kRunning}},
    {IBV_QPS_RTR, IBV_QPS_RTS, kXrcRecv, {kStart, kRunning | kRnrTimer}},
    {IBV_QPS_RTS, IBV_QPS_RTS, kUd, {0, kCur | kQkey}},
    {IBV_QPS_RTS, IBV_QPS_RTS, kUc | kXrcSend, {0, kRunning}},
    {IBV_QPS_RTS, IBV_QPS_RTS, kRc | kXrcRecv, {0, kRunning | kRnrTimer}},
    {IBV_QPS_RTS, IBV_QPS_SQD, kUd | kConnected, {0, IBV_QP_EN_SQD_ASYNC_NOTIFY}},
    {IBV_QPS_SQD, IBV_QPS_RTS, kUd, {0, kCur | kQkey}},
    {IBV_QPS_SQD, IBV_QPS_RTS, kUc | kXrcSend, {0, kRunning}},
    {IBV_QPS_SQD, IBV_QPS_RTS, kRc | kXrcRecv, {0, kRunning | kRnrTimer}},
    {IBV_QPS_SQD, IBV_QPS_SQD, kUd, {0, kPkey | kQkey}},
    {IBV_QPS_SQD, IBV_QPS_SQD, kUc, {0, kDrained}},
    {IBV_QPS_SQD, IBV_QPS_SQD, kRc, {0, kDrained | kPort | IBV_QP_TIMEOUT | kRequester | kResponder}},
    {IBV_QPS_SQD, IBV_QPS_SQD, kXrcSend, {0, kDrained | kPort | IBV_QP_TIMEOUT | kRequester}},
    {IBV_QPS_SQD, IBV_QPS_SQD, kXrcRecv, {0, kDrained | kPort | IBV_QP_TIMEOUT | kResponder}},
    {IBV_QPS_SQE, IBV_QPS_RTS, kUd, {0, kCur | kQkey}},
    {IBV_QPS_SQE, IBV_QPS_RTS, kUc, {0, kCur | kAccess}},
};

// What only some kernels allow.
std::uint32_t extras(const Device& device, ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  if (tree() >= 703) return IBV_QP_RATE_LIMIT;
  const bool sending = to == IBV_QPS_RTS && (from == IBV_QPS_RTR || from == IBV_QPS_RTS);
  if (tree() >= 410 && type == IBV_QPT_RAW_PACKET && sending) return IBV_QP_RATE_LIMIT;
  const bool connecting = from == IBV_QPS_INIT && to == IBV_QPS_RTR && (bit(type) & kConnected) != 0;
  return (tree() == 401 || tree() == 402) && device.is_roce() && connecting ? kRetiredBits : 0;
}

}  // namespace

std::optional<Bits> transition(const Device& device, ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  bool valid =
      to == IBV_QPS_RESET || (to == IBV_QPS_ERR && (from != IBV_QPS_RESET || world().kernel.reset_to_error));
  Bits bits;
  for (const Row& row : kRows) {
    if (row.from != from || row.to != to) continue;
    valid = true;
    if ((row.types & bit(type)) != 0) bits = row.bits;
  }
  if (!valid) return std::nullopt;
  bits.optional |= extras(device, type, from, to);
  return bits;
}

}  // namespace rdmashim::fake::kernel
