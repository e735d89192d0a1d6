#include "shim/explain/event.hpp"

namespace rdmashim {
namespace {

Error on_qp(const ibv_async_event& event, Reason reason, std::string_view what) {
  return {reason, text("QP {} {}", event.element.qp->qp_num, what)};
}

Error on_port(const ibv_async_event& event, Reason reason, std::string_view what) {
  const auto port = static_cast<std::uint64_t>(event.element.port_num);
  return Error(reason, text("port {} {}", port, what)).in("port", port);
}

Fault meaning_of(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      // The specification gives a protection fault the same event.
      return Error("cq_overrun", text("a CQ of {} entries has overrun, and its completions are lost",
                                      event.element.cq->cqe))
          .in("cqe", {}, static_cast<std::uint64_t>(event.element.cq->cqe))
          .inferred();
    case IBV_EVENT_QP_FATAL:
      return on_qp(event, "queue_failed",
                   "is in the error state, for a cause that no completion could carry");
    case IBV_EVENT_QP_REQ_ERR:
      return on_qp(event, "bad_request", "received an invalid request, and is in the error state")
          .by(Layer::fabric)
          .fix("compare both ends' path MTU, read depth and access flags");
    case IBV_EVENT_QP_ACCESS_ERR:
      return on_qp(event, "local_access_denied",
                   "refused the peer's rkey, range or access, and is in the error state")
          .fix("check what the peer was told, and the remote access flags of the region and of the QP");
    case IBV_EVENT_PATH_MIG_ERR:
      return on_qp(event, "peer_not_answering", "could not move to its alternate path");
    case IBV_EVENT_SRQ_ERR:
      return Error("queue_failed", "an SRQ is in the error state, and its QPs receive no more");
    case IBV_EVENT_WQ_FATAL:
      return Error("queue_failed", "a work queue is in the error state");
    case IBV_EVENT_DEVICE_FATAL:
      return Error("device_gone");
    case IBV_EVENT_PORT_ERR:
      return on_port(event, "port_down", "has gone down");
    case IBV_EVENT_LID_CHANGE:
      return on_port(event, "address_changed", "has a new LID");
    case IBV_EVENT_PKEY_CHANGE:
      return on_port(event, "address_changed", "has a new P_Key table");
    case IBV_EVENT_GID_CHANGE:
      return on_port(event, "address_changed", "has a new GID table, so indexes may have moved");
    default:
      return std::nullopt;
  }
}

}  // namespace

Fault explain_event(const ibv_async_event& event) {
  Fault fault = meaning_of(event);
  if (fault) fault->call = "asynchronous event";
  return fault;
}

}  // namespace rdmashim
