// The device limits that the policy can lower, so that a host looks like a poorer one.
#pragma once

#include <string_view>

#include "compat/table_key.hpp"

namespace rdmashim {

struct CeilingRow {
  std::string_view id;  // the limit's name in a report
};

// clang-format off
inline constexpr CeilingRow kCeilingRows[] = {
  // A request above one of these is refused.
  {"max_inline_data"}, {"max_mr_size"}, {"max_qp_wr"}, {"max_sge"}, {"max_cqe"}, {"max_srq_wr"}, {"max_srq_sge"},
  {"max_qp_rd_atom"}, {"max_qp_init_rd_atom"},
  // These are only reported as lower.
  {"max_sge_rd"}, {"max_msg_sz"}, {"max_qp"}, {"max_cq"}, {"max_srq"}, {"max_pd"}, {"max_mr"}, {"max_mw"}, {"max_ah"},
  {"max_mcast_grp"},
};
// clang-format on

using Ceiling = TableKey<kCeilingRows>;

}  // namespace rdmashim
