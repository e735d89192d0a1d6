#include "probes/faults.hpp"

#include <algorithm>

#include "probes/fallback_table.hpp"

namespace rdmashim {

bool is_early_trial(Feature feature, const Driver& driver) {
  return driver.in_software && std::ranges::any_of(kKnownFaults, [&](const KnownFault& fault) {
           return fault.trial == feature && driver.suspects(fault.suspicion);
         });
}

Verdict after_trial(const KnownFault& fault, const Driver& driver, Verdict own, const Verdict* trial) {
  // An obstacle that stopped the feature's own probe says more.
  if (own.state == State::unsupported || (!conclusive(own.state) && !own.needs_level)) return own;
  if (trial != nullptr && trial->state == State::ignored) {
    Verdict faulty = *trial;
    faulty.reason = Reason("feature_faulty");
    return faulty;
  }
  if (own.state == State::ignored || !driver.suspects(fault.suspicion)) return own;
  if (trial != nullptr && trial->state == State::supported)
    return own.state == State::supported && !own.likely ? own : *trial;
  if (trial != nullptr && trial->state == State::unsupported) return own;
  if (trial == nullptr && own.needs_level) return own;
  Verdict doubt = trial != nullptr ? *trial : Verdict{.evidence = "the report does not have it"};
  doubt.reason = Reason("fault_not_ruled_out");
  doubt.evidence = text("some releases of {} give wrong results, and {} could not rule that out: {}",
                        driver.name, fault.trial->id, doubt.evidence);
  return doubt;
}

bool takes_fallback(std::string_view feature, const Verdict& verdict) {
  if (verdict.state != State::ignored && !is_unsafe(verdict)) return verdict.state == State::unsupported;
  return std::ranges::any_of(
      kFallbackRows, [&](const FallbackRow& row) { return row.replaces_faulty && row.feature == feature; });
}

Error fault_error(const KnownFault& fault, const Verdict& verdict) {
  const std::string_view id = fault.feature->id;
  if (verdict.state != State::ignored)
    return Error("fault_not_ruled_out", text("{} is not safe to use: {}", id, verdict.evidence)).inferred();
  std::string remedy(fault.upgrade);
  for (const Fallback fallback : Fallback::all()) {
    if (!fallback->replaces_faulty || fallback->feature != id) continue;
    remedy += fallback->tier == Tier::exact
                  ? text("; librdmashim and `rdmashim run` repair it with {}", fallback->id)
                  : text(", or allow {}", fallback->id);
  }
  return Error("feature_faulty", text("{} gives wrong results: {}", id, verdict.evidence))
      .by(verdict.refused_by)
      .fix(std::move(remedy));
}

}  // namespace rdmashim
