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
    permitted_.set(fallback.index());
  }
  return {};
}

Result<> Policy::forbid(const char* list) {
  for (const std::string_view word : words_of(list)) {
    if (lower_case(word) == "all") {
      forbidden_.set();
      continue;
    }
    RDMASHIM_TRY(fallback, find_in<Fallback>("forbid", "fallback", word));
    forbidden_.set(fallback.index());
  }
  return {};
}

Result<> Policy::withhold(const char* list, std::string_view source) {
  for (const std::string_view word : words_of(list)) {
    RDMASHIM_TRY(feature, find_in<Feature>(source, "feature", word));
    if (feature->id.starts_with("uverbs.")) {
      return fail(
          Error("bad_argument", text("{}: {} is the kernel's, and cannot be hidden", source, feature->id))
              .fix("name the usable feature that rests on it, such as mr.rereg or qp_attr.rate_limit"));
    }
    withheld_.set(feature.index());
    if (feature->probe == probes::qp_attr_bit) withheld_mask_ |= 1U << feature->number;
  }
  for (const auto& [feature, needs] : kDependencies) {
    if (withholds(needs)) withheld_.set(feature.index());
  }
  return {};
}

Result<Policy> Policy::read(const rdmashim_options& options) {
  Policy policy;
  for (std::size_t i = 0; i < Fallback::kCount; ++i)
    policy.permitted_[i] = Fallback::at(i)->tier == Tier::exact;
  RDMASHIM_CHECK(policy.allow(options.allow, "allow"));
  RDMASHIM_CHECK(policy.allow(secure_getenv("RDMASHIM_ALLOW"), "RDMASHIM_ALLOW"));
  RDMASHIM_CHECK(policy.forbid(options.forbid));
  RDMASHIM_CHECK(policy.withhold(options.without, "without"));
  RDMASHIM_CHECK(policy.withhold(secure_getenv("RDMASHIM_WITHOUT"), "RDMASHIM_WITHOUT"));
  policy.permitted_ &= ~policy.forbidden_;
  return policy;
}

}  // namespace rdmashim
