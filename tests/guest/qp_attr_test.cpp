// Each attr_mask bit, tried on a fresh QP in each transition and compared with the probe's detail.
#include <gmock/gmock.h>

#include <algorithm>
#include <optional>

#include "tests/guest/cell.hpp"
#include "tests/guest/qp_transitions.hpp"
#include "tests/guest/report.hpp"

namespace rdmashim::test {
namespace {

using Comparison = bool (*)(const ibv_qp_attr&, const ibv_qp_attr&);

template <auto Field>
bool same(const ibv_qp_attr& left, const ibv_qp_attr& right) {
  return left.*Field == right.*Field;
}

// The hop limit is no guide: the kernel replaces it with that of the route.
template <auto Field>
bool same_path(const ibv_qp_attr& left, const ibv_qp_attr& right) {
  const ibv_global_route& one = (left.*Field).grh;
  const ibv_global_route& other = (right.*Field).grh;
  return std::ranges::equal(one.dgid.raw, other.dgid.raw) && one.traffic_class == other.traffic_class;
}

struct Bit {
  const char* name;
  unsigned mask;
  Comparison compare = nullptr;  // null where no query could show the bit's effect
};

std::ostream& operator<<(std::ostream& out, const Bit& bit) { return out << bit.name; }

constexpr Bit kBits[] = {
    {"state", IBV_QP_STATE, same<&ibv_qp_attr::qp_state>},
    {"cur_state", IBV_QP_CUR_STATE},
    {"en_sqd_async_notify", IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {"access_flags", IBV_QP_ACCESS_FLAGS, same<&ibv_qp_attr::qp_access_flags>},
    {"pkey_index", IBV_QP_PKEY_INDEX, same<&ibv_qp_attr::pkey_index>},
    {"port", IBV_QP_PORT, same<&ibv_qp_attr::port_num>},
    {"qkey", IBV_QP_QKEY, same<&ibv_qp_attr::qkey>},
    {"av", IBV_QP_AV, same_path<&ibv_qp_attr::ah_attr>},
    {"path_mtu", IBV_QP_PATH_MTU, same<&ibv_qp_attr::path_mtu>},
    {"timeout", IBV_QP_TIMEOUT, same<&ibv_qp_attr::timeout>},
    {"retry_cnt", IBV_QP_RETRY_CNT, same<&ibv_qp_attr::retry_cnt>},
    {"rnr_retry", IBV_QP_RNR_RETRY, same<&ibv_qp_attr::rnr_retry>},
    {"rq_psn", IBV_QP_RQ_PSN, same<&ibv_qp_attr::rq_psn>},
    {"max_qp_rd_atomic", IBV_QP_MAX_QP_RD_ATOMIC, same<&ibv_qp_attr::max_rd_atomic>},
    {"alt_path", IBV_QP_ALT_PATH, same_path<&ibv_qp_attr::alt_ah_attr>},
    {"min_rnr_timer", IBV_QP_MIN_RNR_TIMER, same<&ibv_qp_attr::min_rnr_timer>},
    {"sq_psn", IBV_QP_SQ_PSN, same<&ibv_qp_attr::sq_psn>},
    {"max_dest_rd_atomic", IBV_QP_MAX_DEST_RD_ATOMIC, same<&ibv_qp_attr::max_dest_rd_atomic>},
    {"path_mig_state", IBV_QP_PATH_MIG_STATE, same<&ibv_qp_attr::path_mig_state>},
    {"cap", IBV_QP_CAP},
    {"dest_qpn", IBV_QP_DEST_QPN, same<&ibv_qp_attr::dest_qp_num>},
    {"bit21", 1U << 21},
    {"bit22", 1U << 22},
    {"bit23", 1U << 23},
    {"bit24", 1U << 24},
    {"rate_limit", IBV_QP_RATE_LIMIT},
    {"bit26", 1U << 26},
    {"bit27", 1U << 27},
    {"bit28", 1U << 28},
    {"bit29", 1U << 29},
    {"bit30", 1U << 30},
    {"bit31", 1U << 31},
};

std::string name_of(const Transition& transition) {
  constexpr const char* kStates[] = {"RESET", "INIT", "RTR", "RTS", "SQD"};
  const std::string type = transition.type == IBV_QPT_RC ? "rc" : transition.type == IBV_QPT_UC ? "uc" : "ud";
  return type + " " + kStates[transition.from] + "->" + kStates[transition.to];
}

bool may_carry(const Transition& transition, const Bit& bit) {
  return ((IBV_QP_STATE | transition.required | transition.optional) & bit.mask) != 0;
}

// Values other than those that brought the QP to its state, so that an old one cannot pass for a new one.
ibv_qp_attr changed(ibv_qp_attr values) {
  values.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  values.path_mig_state = IBV_MIG_ARMED;
  // Never raise max_dest_rd_atomic on a QP that has had one: rxe on 5.10 then clears the old array by the new
  // length, which corrupts kernel memory.
  values.max_rd_atomic = values.max_dest_rd_atomic = 1;
  ++values.qkey;
  values.ah_attr.grh.traffic_class = 8;
  ++values.timeout;
  ++values.retry_cnt;
  ++values.rnr_retry;
  ++values.min_rnr_timer;
  return values;
}

// siw takes every standard bit and acts on these two. Its query shows neither.
bool driver_acts_on(const Bit& bit) {
  return cell().rxe() || (bit.mask & (IBV_QP_STATE | IBV_QP_ACCESS_FLAGS)) != 0;
}

struct Trial {
  std::string state;
  std::optional<bool> reads_back;
};

Trial attempt(const Device& device, ibv_qp* qp, const Transition& transition, const Bit& bit) {
  const ibv_qp_attr first = valid_attributes(device, qp->qp_num);
  if (bring_to(qp, transition.from, first) != 0) return {"unknown"};
  ibv_qp_attr values = changed(first);
  values.qp_state = transition.to;
  if (modify(qp, transition, values, bit.mask) != 0) {
    const bool works_without = modify(qp, transition, values) == 0;
    return {works_without ? "unsupported" : "unknown"};
  }
  Trial trial{driver_acts_on(bit) ? "supported" : "ignored"};
  if (bit.compare != nullptr) trial.reads_back = bit.compare(values, query(qp));
  return trial;
}

using Trials = std::map<std::string, Trial>;

// A bit that the standard table has nowhere is tried everywhere, since drivers may depart from the table.
bool in_standard_table(const Bit& bit) {
  return std::ranges::any_of(transitions(), [&](const Transition& row) { return may_carry(row, bit); });
}

Trials attempt_everywhere(const Bit& bit) {
  const Device device;
  Trials trials;
  for (const Transition& transition : transitions()) {
    if (in_standard_table(bit) && !may_carry(transition, bit)) continue;
    if (const auto qp = device.create_qp(transition.type)) {
      trials[name_of(transition)] = attempt(device, qp.get(), transition, bit);
    }
  }
  return trials;
}

Trials reported_trials(const Json& verdict) {
  Trials trials;
  for (const Json& entry : verdict.value("detail", Json::array())) {
    Trial& trial =
        trials[entry.at("qp_type").get<std::string>() + " " + entry.at("transition").get<std::string>()];
    trial.state = entry.at("state");
    if (entry.contains("reads_back")) trial.reads_back = entry.at("reads_back").get<bool>();
  }
  return trials;
}

// The best that any transition gave. If siw could make none of them without a connection, its source decides.
std::string overall_state(const Trials& trials) {
  for (const char* state : {"supported", "ignored", "unsupported"}) {
    if (std::ranges::any_of(trials, [&](const auto& trial) { return trial.second.state == state; }))
      return state;
  }
  return cell().siw() && !trials.empty() ? "ignored" : "unsupported";
}

class QpAttribute : public testing::TestWithParam<Bit> {};

TEST_P(QpAttribute, VerdictAndDetailMatchDirectModifies) {
  const Json& verdict = report_at("objects").feature(std::string("qp_attr.") + GetParam().name);
  const Trials reported = reported_trials(verdict);
  const Trials direct = attempt_everywhere(GetParam());

  EXPECT_EQ(verdict.at("state"), overall_state(direct));
  EXPECT_EQ(reported.empty(), direct.empty());
  if (in_standard_table(GetParam())) {
    EXPECT_EQ(reported.size(), direct.size())
        << "a transition that may carry the bit is missing: " << verdict;
  }
  for (const auto& [where, trial] : reported) {
    ASSERT_TRUE(direct.contains(where)) << "no QP of this device can carry the bit in " << where;
    EXPECT_EQ(trial.state, direct.at(where).state) << where;
    EXPECT_EQ(trial.reads_back, direct.at(where).reads_back) << "reading back in " << where;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, QpAttribute, testing::ValuesIn(kBits), testing::PrintToStringParamName());

TEST(Catalog, HasOneQpAttributeForEachMaskBit) {
  std::vector<std::string> ids;
  for (const Bit& bit : kBits) ids.push_back(std::string("qp_attr.") + bit.name);
  EXPECT_THAT(report_at("traffic").ids("qp_attr."), testing::UnorderedElementsAreArray(ids));
}

}  // namespace
}  // namespace rdmashim::test
