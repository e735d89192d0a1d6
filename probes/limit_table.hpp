// The limits that a requirement can name, in the order of a report.
#pragma once

#include <string>

#include "compat/table_key.hpp"
#include "probes/report_lookup.hpp"

namespace rdmashim {

struct LimitRow {
  std::string_view id;
  Level level = Level::context;  // the level that finds it
  bool in_bytes = false;
  std::string_view remedy = "use a device with a larger limit, or make the program ask for less";
};

// clang-format off
inline constexpr LimitRow kLimitRows[] = {
  {"memlock", Level::kernel, true, Reason("memlock_low")->remedy},
  {"max_inline_data", Level::objects},
  {"max_mr_size", Level::context, true},
  {"max_msg_sz", Level::context, true},
  {"max_registrable", Level::kernel, true, "raise the limit that binds it"},
  {"max_qp"}, {"max_qp_wr"}, {"max_sge"}, {"max_sge_rd"}, {"max_qp_rd_atom"}, {"max_qp_init_rd_atom"},
  {"max_cq"}, {"max_cqe"}, {"max_srq"}, {"max_srq_wr"}, {"max_srq_sge"},
  {"max_pd"}, {"max_mr"}, {"max_mw"}, {"max_ah"}, {"max_mcast_grp"},
};
// clang-format on

using LimitName = TableKey<kLimitRows>;

// Exact, so that two amounts never read alike: "8 MiB", "512", "unlimited".
inline std::string amount_text(std::string_view limit, std::uint64_t amount) {
  if (amount == kUnlimited) return "unlimited";
  const auto row = LimitName::find(limit);
  return row && (*row)->in_bytes ? byte_count(amount) : std::to_string(amount);
}

}  // namespace rdmashim
