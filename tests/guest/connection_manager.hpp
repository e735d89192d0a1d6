// A connection through librdmacm, from the cell's address to itself. It is the only kind that iWARP has.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>

#include "tests/guest/cell.hpp"

namespace rdmashim::test {

class ConnectionManager {
 public:
  using EventChannel = std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)>;
  using Id = std::unique_ptr<rdma_cm_id, int (*)(rdma_cm_id*)>;

  // Listens, and resolves the route. Both calls throw if refused.
  explicit ConnectionManager(const std::string& own_address = cell().address);
  void connect(const ibv_qp& requester, const ibv_qp& responder);

  ibv_context* context() const { return client_->verbs; }

 private:
  EventChannel active_;
  EventChannel passive_;
  Id listener_;
  Id client_;
  Id server_{nullptr, rdma_destroy_id};
};

}  // namespace rdmashim::test
