#include "shim/policy.hpp"

#include <cstdlib>

namespace rdmashim {
namespace {

// An error says where the bad word came from.
template <class Read>
Result<> read_from(std::string_view source, const char* list, Read read) {
  Result<> outcome = list != nullptr ? read(list) : Result<>();
  if (!outcome) outcome.error().message = text("{}: {}", source, outcome.error().message);
  return outcome;
}

}  // namespace

Result<> Policy::withhold(std::string_view list) {
  for (const std::string_view word : words_in(list)) {
    RDMASHIM_TRY(feature, find_named<Feature>("feature", word));
    if (!can_be_withheld(feature)) {
      return fail(
          Error("bad_argument", text("{} is no verb, and cannot be hidden", feature->id))
              .fix("name the usable feature that rests on it, such as mr.rereg or qp_attr.rate_limit"));
    }
    withheld_.set(feature.index());
  }
  // A feature comes after the one that it needs.
  for (std::size_t i = 0; withheld_.any() && i < Feature::kCount; ++i) {
    const FeatureRow& row = catalog::kRows[i];
    const Withholding& how = row.withholding;
    if (!how.needs.empty() && withholds(Feature::find(how.needs).value())) withheld_.set(i);
    if (!withheld_[i]) continue;
    if (how.effect == Withholding::mask_bit) withheld_mask_ |= 1U << row.number;
    withheld_operations_ |= how.send_op;
  }
  if (withholds("op.send_inline")) ceilings_[LimitName("max_inline_data").index()] = 0;
  return {};
}

Result<> Policy::lower(std::string_view list) {
  for (const std::string_view word : words_in(list)) {
    const std::size_t equals = std::min(word.find('='), word.size());
    RDMASHIM_TRY(limit, find_named<LimitName>("limit", word.substr(0, equals)));
    if (!limit->can_be_lowered())
      return fail(Error("bad_argument", text("{} is no limit of the device", limit->id))
                      .fix("lower memlock with ulimit -l"));
    const auto value = whole_number(word.substr(std::min(equals + 1, word.size())));
    if (!value)
      return fail(Error("bad_argument", text("\"{}\" has no number", word)).fix("write it as max_cqe=4096"));
    ceilings_[limit.index()] = std::min(*value, ceiling(limit).value_or(UINT64_MAX));
  }
  return {};
}

Error Policy::over(LimitName limit, const char* call, std::string_view field, std::uint64_t value) const {
  const std::uint64_t most = ceiling(limit).value_or(0);
  return Error(limit == "max_inline_data" ? Reason("inline_too_large") : "over_device_limit",
               text("{} is {}, and the policy lowers {} to {}", field, value, limit->id, most))
      .from({call, EINVAL, {}})
      .by(Layer::host)
      .in(field, value, most)
      .fix(text("ask for at most {}", most));
}

void Policy::refuse_stand_ins() {
  refuses_stand_ins_ = true;
  for (const Fallback fallback : Fallback::all()) {
    if (refuses_stand_in(fallback)) permitted_.reset(fallback.index());
  }
}

Result<Policy> Policy::read(const rdmashim_options& options, const Caller& caller) {
  Policy policy;
  policy.caller_ = caller;
  const auto out_of_reach = [&](Fallback one) {
    return one->needs == Needs::handles && !caller.uses_handles;
  };
  const auto allow = [&](std::string_view list) { return policy.choice_.allow(list); };
  const auto forbid = [&](std::string_view list) { return policy.choice_.forbid(list); };
  const auto withhold = [&](std::string_view list) { return policy.withhold(list); };
  const auto lower = [&](std::string_view list) { return policy.lower(list); };
  const auto from_environment = [](const char* name, auto read) {
    return read_from(name, secure_getenv(name), read);
  };

  RDMASHIM_CHECK(read_from("allow", options.allow, allow));
  for (std::size_t i = 0; i < Fallback::kCount; ++i) {
    if (const Fallback named = Fallback::at(i); policy.names(named) && out_of_reach(named)) {
      return fail(Error("bad_argument", text("{} works only for a program that links librdmashim", named->id))
                      .fix("take it out"));
    }
  }
  // That is no error here: the environment may be meant for a part of the program that links the library.
  RDMASHIM_CHECK(from_environment("RDMASHIM_ALLOW", allow));
  RDMASHIM_CHECK(read_from("forbid", options.forbid, forbid));
  RDMASHIM_CHECK(from_environment("RDMASHIM_FORBID", forbid));
  RDMASHIM_CHECK(from_environment("RDMASHIM_LIMITS", lower));
  RDMASHIM_CHECK(read_from("without", options.without, withhold));
  RDMASHIM_CHECK(from_environment("RDMASHIM_WITHOUT", withhold));
  for (std::size_t i = 0; i < Fallback::kCount; ++i) {
    const Fallback one = Fallback::at(i);
    const bool by_default = one->tier == Tier::exact && (caller.uses_handles || !one->named_without_handles);
    policy.permitted_[i] = (by_default || policy.names(one)) && !policy.forbids(one) && !out_of_reach(one);
  }
  return policy;
}

}  // namespace rdmashim
