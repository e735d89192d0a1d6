// What a completion status means for an opcode on a QP.
#pragma once

#include "shim/explain/common.hpp"

namespace rdmashim {

struct CompletionFacts {
  const Driver* driver = &driver_named("");
  bool iwarp = false;
  std::optional<ibv_qp_type> type;
  std::uint32_t qp_number = 0;
  std::optional<ibv_qp_attr> attr;
  std::optional<Port> port;
  bool device_gone = false;
};

CompletionFacts completion_facts(Device& device, ibv_wc_status status, ibv_qp* qp);

// `opcode` is an enum ibv_wr_opcode, or one of RDMASHIM_OPCODE_*.
Error explain_completion(int status, int opcode, const CompletionFacts& facts);

struct WcStatusRow {
  std::string_view id;  // the name in enum ibv_wc_status, without IBV_WC_
  Reason reason;
  std::string_view meaning;
};

// Indexed by status.
std::span<const WcStatusRow> wc_statuses();

}  // namespace rdmashim
