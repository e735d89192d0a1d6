// Which attr_mask bits the kernel core lets through to the driver, asked with a handle that no QP has.
#include "probes/session.hpp"

namespace rdmashim {
namespace {

constexpr unsigned kDestQpnBit = 20;
constexpr std::uint32_t kNeverValid = 1U << 31;

// The look-up of the handle fails with EINVAL up to 5.10, and with ENOENT later.
bool got_past(int code) { return code == EINVAL || code == ENOENT; }

// Before 4.10 the core looks for the QP first, so that every mask gets the same answer.
Result<Verdict> without_mask_test(Session& session, unsigned bit) {
  if (bit == kDestQpnBit) {
    RDMASHIM_CHECK(session.require(Level::objects));
    const State end_to_end = session.verdict("qp_attr.dest_qpn").state;
    if (end_to_end == State::supported) return supported("it reached the driver on a scratch QP");
  }
  return fail(Error("probe_inconclusive", "this kernel looks for the QP before it looks at the mask"));
}

}  // namespace

Result<Verdict> probes::core_mask_bit(Session& session, const FeatureRow& feature) {
  RDMASHIM_TRY(context, session.context());
  // A missing command gives the same codes as a refused bit.
  const Verdict& has_legacy = session.verdict("uverbs.write.modify_qp");
  const Verdict& has_extended = session.verdict("uverbs.ex.modify_qp");
  if (!conclusive(has_legacy.state)) return has_legacy;
  if (!conclusive(has_extended.state)) return has_extended;

  std::vector<std::string> answers;
  for (const bool extended : {false, true}) {
    const char* command = extended ? "extended MODIFY_QP" : "legacy MODIFY_QP";
    if ((extended ? has_extended : has_legacy).state != State::supported) {
      answers.push_back(text("there is no {}", command));
      continue;
    }
    const auto ask = [&](std::uint32_t mask) { return raw_modify_no_qp(context->cmd_fd, extended, mask); };
    if (!got_past(ask(IBV_QP_STATE)) || ask(kNeverValid) != EOPNOTSUPP) {
      return without_mask_test(session, feature.number);
    }
    const int code = ask(1U << feature.number);
    if (got_past(code)) return supported(text("{} let it past, and then found no QP", command));
    if (code != EOPNOTSUPP) return fail(Refusal{command, code, {}});
    answers.push_back(text("{} gave EOPNOTSUPP", command));
  }
  return unsupported(Layer::kernel, join(answers, "; "));
}

}  // namespace rdmashim
