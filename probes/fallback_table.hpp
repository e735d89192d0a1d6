// The table of fallbacks: which exist, what each stands in for, and whether it changes meaning. What each one
// does is in shim/. docs/fallbacks.md is made from this table.
#pragma once

#include <bitset>
#include <cstdint>
#include <string_view>
#include <vector>

#include "compat/drivers.hpp"
#include "compat/error.hpp"
#include "compat/table_key.hpp"
#include "probes/catalog.hpp"

namespace rdmashim {

enum class Tier : std::uint8_t {
  exact,  // on unless forbidden
  named,  // changes semantics, so it is opt-in
};

// What a fallback requires the caller to accept.
enum class Needs : std::uint8_t {
  nothing,
  stand_in,  // an emulated object in place of the provider's
  handles,   // librdmashim's own calls for posting, or a changed pointer
};

struct FallbackRow {
  std::string_view id;
  Tier tier;
  std::string_view feature;  // the one that it stands in for, if any
  std::string_view effect;
  Needs needs = Needs::nothing;
  bool replaces_faulty = false;           // it is also taken where the feature is `ignored`
  bool Driver::*exact_only_if = nullptr;  // on other drivers it is opt-in
  bool named_without_handles =
      false;  // it slows every call, so under the preload it is opt-in, except for a known fault

  bool is_exact_on(const Driver& driver) const {
    return tier == Tier::exact && (exact_only_if == nullptr || driver.*exact_only_if);
  }
};

// clang-format off
inline constexpr FallbackRow kFallbackRows[] = {
  {"wr_api.emulate", Tier::exact, "qp.wr_api",
   "Batches are checked, and then posted with ibv_post_send. WRs that do not fit in the SQ follow when it has "
   "room, which on an adapter is only once the CQ is polled",
   Needs::stand_in, true, &Driver::drains_send_queue},
  {"cq_extended.emulate", Tier::exact, "cq.extended",
   "Extended polling runs over ibv_poll_cq, one completion at a time, so none is ever held back", Needs::stand_in,
   true, nullptr, true},
  {"send_chain.check", Tier::exact, "op.send_chain",
   "ibv_post_send fails whenever the provider names a WR that it refused", Needs::nothing, true},
  {"query.legacy", Tier::exact, "uverbs.ex.query_device",
   "Device, port and GID queries use the older calls or sysfs. Fields that these lack are marked as not reported"},
  {"registration.legacy", Tier::exact, "mr.iova",
   "An older call registers the range, when the iova is the virtual address or ibv_reg_mr_ex asks nothing more"},
  {"relaxed_ordering.drop", Tier::exact, "mr.relaxed_ordering",
   "The region keeps strict ordering, which can be slower"},
  {"advise.drop", Tier::exact, "mr.advise", "Pages are faulted in when first used, and not ahead of time"},
  {"ece.skip", Tier::exact, "qp.ece", "Connecting goes on without enhanced connection options"},
  {"odp.pin", Tier::named, "mr.odp",
   "The range is pinned: all of it must be mapped, and it counts against memlock. Wrong for a program that remaps "
   "the range while it is registered", Needs::nothing, true},
  {"rate_limit.pace", Tier::named, "qp_attr.rate_limit",
   "The shim's posting calls hold the average rate of payload, answering \"retry\" rather than sleeping. Each post "
   "still leaves at full speed", Needs::handles},
  {"rate_limit.drop", Tier::named, "qp_attr.rate_limit", "The QP has no rate limit"},
  {"timestamp.software", Tier::named, "cq.timestamp",
   "A completion's timestamp is the time when it was polled, in nanoseconds", Needs::stand_in},
  {"cq_moderation.drop", Tier::named, "cq.moderation", "Completion events are not moderated, so there are more"},
  {"limits.clamp", Tier::named, "",
   "A queue that is over a limit is created at the limit. The caller must use the sizes that were granted"},
  {"rereg.replace", Tier::named, "mr.rereg",
   "A new region replaces the old one. Its keys differ, and both are pinned for a moment", Needs::handles},
};
// clang-format on

using Fallback = TableKey<kFallbackRows>;

std::vector<std::string_view> fallbacks_for(std::string_view feature);

// Which fallbacks a user has allowed and forbidden, for the library's policy and for a check alike.
struct FallbackChoice {
  std::bitset<Fallback::kCount> allowed;
  std::bitset<Fallback::kCount> forbidden;

  // Each takes ids in any letter case, separated by commas or spaces. forbid() also takes "all".
  Result<> allow(std::string_view list);
  Result<> forbid(std::string_view list);

  bool allows(Fallback fallback) const { return allowed[fallback.index()]; }
  bool forbids(Fallback fallback) const { return forbidden[fallback.index()]; }
  bool permits(Fallback fallback, const Driver& driver) const {
    return !forbids(fallback) && (allows(fallback) || fallback->is_exact_on(driver));
  }
};

}  // namespace rdmashim
