#include "shim/policy.hpp"

#include <cstdlib>

namespace rdmashim {
namespace {

struct Dependency {
  Feature feature;
  Feature needs;
};

// No host has the first without the second.
constexpr Dependency kDependencies[] = {
    {"mr.implicit_odp", "mr.odp"},    {"mr.advise", "mr.odp"},   {"cq.timestamp", "cq.extended"},
    {"op.atomic_write", "qp.wr_api"}, {"op.flush", "qp.wr_api"}, {"op.odp_write", "mr.odp"},
};

std::vector<std::string_view> words_of(const char* list) {
  return split(list != nullptr ? list : "", ", \t\r\n");
}

template <class Key>
Result<Key> find_in(std::string_view source, std::string_view kind, std::string_view word) {
  auto key = find_named<Key>(kind, word);
  if (!key) key.error().message = text("{}: {}", source, key.error().message);
  return key;
}

}  // namespace

Result<> Policy::allow(const char* list, std::string_view source) {
  for (const std::string_view word : words_of(list)) {
    RDMASHIM_TRY(fallback, find_in<Fallback>(source, "fallback", word));
    // The environment may be meant for a part of the program that links the library.
    const bool out_of_reach = is_preloaded() && fallback->preloaded == Preloaded::linked_only;
    if (out_of_reach && source == "allow") {
      return fail(
          Error("bad_argument", text("{} works only for a program that links librdmashim", fallback->id))
              .fix("take it out"));
    }
    if (!out_of_reach) named_.set(fallback.index());
  }
  return {};
}

Result<> Policy::forbid(const char* list, std::string_view source) {
  for (const std::string_view word : words_of(list)) {
    if (lower_case(word) == "all") {
      forbidden_.set();
      continue;
    }
    RDMASHIM_TRY(fallback, find_in<Fallback>(source, "fallback", word));
    forbidden_.set(fallback.index());
  }
  return {};
}

Result<> Policy::withhold(const char* list, std::string_view source) {
  for (const std::string_view word : words_of(list)) {
    RDMASHIM_TRY(feature, find_in<Feature>(source, "feature", word));
    if (!can_be_withheld(feature)) {
      return fail(
          Error("bad_argument", text("{}: {} is no verb, and cannot be hidden", source, feature->id))
              .fix("name the usable feature that rests on it, such as mr.rereg or qp_attr.rate_limit"));
    }
    withheld_.set(feature.index());
    if (feature->probe == probes::qp_attr_bit) withheld_mask_ |= 1U << feature->number;
  }
  for (const auto& [feature, needs] : kDependencies) {
    if (withholds(needs)) withheld_.set(feature.index());
  }
  if (withholds("op.send_inline")) ceilings_[Ceiling("max_inline_data").index()] = 0;
  return {};
}

Result<> Policy::lower(const char* list) {
  for (const std::string_view word : words_of(list)) {
    const std::size_t equals = std::min(word.find('='), word.size());
    RDMASHIM_TRY(limit, find_in<Ceiling>("RDMASHIM_LIMITS", "limit", word.substr(0, equals)));
    const auto value = whole_number(word.substr(std::min(equals + 1, word.size())));
    if (!value)
      return fail(Error("bad_argument", text("RDMASHIM_LIMITS: \"{}\" has no number", word))
                      .fix("write it as max_cqe=4096"));
    ceilings_[limit.index()] = std::min(*value, ceiling(limit).value_or(UINT64_MAX));
  }
  return {};
}

Error Policy::over(Ceiling limit, const char* call, std::string_view field, std::uint64_t value) const {
  const std::uint64_t most = ceiling(limit).value_or(0);
  return Error(limit == "max_inline_data" ? Reason("inline_too_large") : "over_device_limit",
               text("{} is {}, and the policy lowers {} to {}", field, value, limit->id, most))
      .from({call, EINVAL, {}})
      .by(Layer::host)
      .in(field, value, most)
      .fix(text("ask for at most {}", most));
}

void Policy::refuse_stand_ins() {
  for (const Fallback fallback :
       {Fallback("wr_api.emulate"), Fallback("cq_extended.emulate"), Fallback("timestamp.software")}) {
    unsafe_.set(fallback.index());
  }
  permitted_ &= ~unsafe_;
}

Result<Policy> Policy::read(const rdmashim_options& options, Interface interface) {
  Policy policy;
  policy.interface_ = interface;
  for (std::size_t i = 0; i < Fallback::kCount; ++i) {
    const FallbackRow& row = *Fallback::at(i);
    policy.permitted_[i] =
        row.tier == Tier::exact && (!policy.is_preloaded() || row.preloaded == Preloaded::same);
  }
  RDMASHIM_CHECK(policy.allow(options.allow, "allow"));
  RDMASHIM_CHECK(policy.allow(secure_getenv("RDMASHIM_ALLOW"), "RDMASHIM_ALLOW"));
  RDMASHIM_CHECK(policy.forbid(options.forbid, "forbid"));
  RDMASHIM_CHECK(policy.forbid(secure_getenv("RDMASHIM_FORBID"), "RDMASHIM_FORBID"));
  RDMASHIM_CHECK(policy.lower(secure_getenv("RDMASHIM_LIMITS")));
  RDMASHIM_CHECK(policy.withhold(options.without, "without"));
  RDMASHIM_CHECK(policy.withhold(secure_getenv("RDMASHIM_WITHOUT"), "RDMASHIM_WITHOUT"));
  policy.permitted_ = (policy.permitted_ | policy.named_) & ~policy.forbidden_;
  return policy;
}

}  // namespace rdmashim
