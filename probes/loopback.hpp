// Two scratch RC QPs on one port, connected to each other, with a page that both may reach.
#pragma once

#include <memory>

#include "compat/handles.hpp"
#include "compat/verbs.hpp"
#include "probes/scratch_mr.hpp"

namespace rdmashim {

class Session;

struct LoopbackOptions {
  unsigned access = 0;  // beyond local write, remote write and remote read
  std::uint32_t max_send_sge = 1;
  std::uint32_t max_inline_data = 0;
  std::uint64_t send_ops = 0;  // for a sender that posts with ibv_wr_*
  bool extended_cq = false;
};

// Members are destroyed in reverse: the connection first, the memory last.
struct Loopback {
  Mapping page;
  ScratchMr region;
  Owned<ibv_cq> cq;
  Owned<ibv_qp> sender;
  Owned<ibv_qp> receiver;
  std::shared_ptr<void> connection;  // on iWARP
  bool places_before_completing = false;
};

Result<Loopback> connect_loopback(Session& session, const LoopbackOptions& options);

}  // namespace rdmashim
