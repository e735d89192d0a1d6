// Known faults: features that can report success with a wrong result, and the loopback trial for each.
//
// A trial is an op.* feature, so on any device it runs at the traffic level. On a software device whose
// driver is suspected of the fault, it also runs at the objects level, and in the library.
#pragma once

#include "compat/drivers.hpp"
#include "probes/catalog.hpp"

namespace rdmashim {

struct KnownFault {
  Suspicion suspicion;
  Feature feature;
  Feature trial;
  std::string_view upgrade;
};

inline constexpr KnownFault kKnownFaults[] = {
    {kPollOverrun, "cq.extended", "op.poll_drain", "upgrade to rdma-core 59 or later"},
    {kListLength, "qp.wr_api", "op.wr_lists", "upgrade to rdma-core 64 or later"},
    {kOdpOffset, "mr.odp", "op.odp_write", "register the memory without IBV_ACCESS_ON_DEMAND"},
    {kOdpOffset, "mr.implicit_odp", "op.odp_write", "register the memory without IBV_ACCESS_ON_DEMAND"},
    {kIovaIgnored, "mr.iova", "op.iova_write", "give peers the virtual address"},
    {kHiddenRefusal, "op.send_chain", "op.send_chain",
     "set *bad_wr to NULL, and check it after a success too"},
};

// Returns the feature's known fault, or null.
constexpr const KnownFault* fault_of(Feature feature) {
  for (const KnownFault& fault : kKnownFaults) {
    if (fault.feature == feature) return &fault;
  }
  return nullptr;
}

// Whether `feature` is a trial that this driver needs, and that may run below the traffic level.
bool is_early_trial(Feature feature, const Driver& driver);

// Combines a feature's verdict with that of its trial (null if none ran). If a suspected fault was not ruled
// out, the result is "could not tell", with the reason fault_not_ruled_out.
Verdict after_trial(const KnownFault& fault, const Driver& driver, Verdict own, const Verdict* trial);

// Whether a verdict from after_trial() says that the feature must not be trusted.
inline bool is_unsafe(const Verdict& verdict) {
  return verdict.reason == Reason("feature_faulty") || verdict.reason == Reason("fault_not_ruled_out");
}

// Whether the library would look for a fallback: the feature is missing, or it is faulty or suspected and a
// fallback replaces it then too.
bool takes_fallback(std::string_view feature, const Verdict& verdict);

// Builds the finding, or the library's error, for an unsafe verdict.
Error fault_error(const KnownFault& fault, const Verdict& verdict);

}  // namespace rdmashim
