#include "shim/fallbacks/wr_replay.hpp"

#include <cstdint>

namespace rdmashim {
namespace {

void replay_operation(rdmashim_wr_ops* qp, const ibv_send_wr& request) {
  const auto& rdma = request.wr.rdma;
  const auto& atomic = request.wr.atomic;
  switch (request.opcode) {
    case IBV_WR_SEND:
      return qp->send(qp);
    case IBV_WR_SEND_WITH_IMM:
      return qp->send_imm(qp, request.imm_data);
    case IBV_WR_SEND_WITH_INV:
      return qp->send_inv(qp, request.invalidate_rkey);
    case IBV_WR_TSO:
      return qp->send_tso(qp, request.tso.hdr, request.tso.hdr_sz, request.tso.mss);
    case IBV_WR_RDMA_WRITE:
      return qp->rdma_write(qp, rdma.rkey, rdma.remote_addr);
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return qp->rdma_write_imm(qp, rdma.rkey, rdma.remote_addr, request.imm_data);
    case IBV_WR_RDMA_READ:
      return qp->rdma_read(qp, rdma.rkey, rdma.remote_addr);
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return qp->atomic_cmp_swp(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add, atomic.swap);
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return qp->atomic_fetch_add(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add);
    case IBV_WR_ATOMIC_WRITE:
      return qp->atomic_write(qp, atomic.rkey, atomic.remote_addr, &atomic.compare_add);
    case IBV_WR_BIND_MW:
      return qp->bind_mw(qp, request.bind_mw.mw, request.bind_mw.rkey, &request.bind_mw.bind_info);
    case IBV_WR_LOCAL_INV:
      return qp->local_inv(qp, request.invalidate_rkey);
    default:  // kWrFlush
      return qp->flush(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add,
                       static_cast<std::uint8_t>(atomic.swap), static_cast<std::uint8_t>(atomic.swap >> 8));
  }
}

void replay_setters(rdmashim_wr_ops* qp, const ibv_send_wr& request) {
  const auto& ud = request.wr.ud;
  if (qp->base.qp_type == IBV_QPT_UD) qp->set_ud_addr(qp, ud.ah, ud.remote_qpn, ud.remote_qkey);
  if (qp->base.qp_type == IBV_QPT_XRC_SEND) qp->set_xrc_srqn(qp, request.qp_type.xrc.remote_srqn);
  const ibv_wr_opcode opcode = request.opcode;
  if (opcode == IBV_WR_BIND_MW || opcode == IBV_WR_LOCAL_INV || opcode == IBV_WR_ATOMIC_WRITE ||
      opcode == kWrFlush)
    return;
  const ibv_sge* data = request.sg_list;
  if ((request.send_flags & IBV_SEND_INLINE) != 0)
    return qp->set_inline_data(qp, reinterpret_cast<const void*>(data->addr), data->length);
  if (request.num_sge == 1) return qp->set_sge(qp, data->lkey, data->addr, data->length);
  qp->set_sge_list(qp, static_cast<std::size_t>(request.num_sge), data);
}

}  // namespace

int replay(rdmashim_wr_ops* native, const ibv_send_wr* chain) {
  native->start(native);
  for (const ibv_send_wr* request = chain; request != nullptr; request = request->next) {
    native->wr_id = request->wr_id;
    native->wr_flags = request->send_flags;
    replay_operation(native, *request);
    replay_setters(native, *request);
  }
  return native->complete(native);
}

}  // namespace rdmashim
