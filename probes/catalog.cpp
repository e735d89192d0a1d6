#include "probes/catalog.hpp"

#include <algorithm>

namespace rdmashim {

namespace {

// Each effect comes with what it needs, and with nothing that it would ignore.
constexpr bool is_consistent(const FeatureRow& row) {
  const Withholding& how = row.withholding;
  const bool hides_a_claim = how.device_flags != 0 || how.withdraw.has_value();
  const std::optional<Feature> needed = Feature::find(how.needs);
  if (how.effect == Withholding::none) return !hides_a_claim && how.send_op == 0 && how.needs.empty();
  return (how.effect == Withholding::operation) == (how.send_op != 0) &&
         (how.effect != Withholding::claim || hides_a_claim) &&
         (how.needs.empty() || (needed && can_be_withheld(*needed) && &**needed < &row));
}

constexpr bool has_family(const FeatureRow& row) {
  const std::string_view stem = row.id.substr(0, row.id.find('.') + 1);
  return std::ranges::any_of(catalog::kFamilies, [&](const catalog::Family& family) {
    return family.prefixes.find(stem) != std::string_view::npos;
  });
}

}  // namespace

static_assert(std::ranges::all_of(catalog::kRows, is_consistent));
static_assert(std::ranges::all_of(catalog::kRows, has_family));
static_assert(std::ranges::all_of(catalog::kRows,
                                  [](const FeatureRow& row) {
                                    return row.id.size() <= 63 &&
                                           row.id.find_first_not_of(
                                               "abcdefghijklmnopqrstuvwxyz0123456789._") ==
                                               std::string_view::npos;
                                  }),
              "ids must be valid as Kubernetes labels and Slurm features");

std::vector<Feature> operations_among(std::uint64_t send_ops_flags) {
  std::vector<Feature> found;
  for (std::size_t i = 0; send_ops_flags != 0 && i < Feature::kCount; ++i) {
    if ((catalog::kRows[i].withholding.send_op & send_ops_flags) == 0) continue;
    found.push_back(Feature::at(i));
    send_ops_flags &= ~catalog::kRows[i].withholding.send_op;
  }
  return found;
}

const catalog::Family* family_of(std::string_view id) {
  const std::string_view stem = id.substr(0, id.find('.', id.starts_with("uverbs.") ? 7 : 0) + 1);
  for (const catalog::Family& family : catalog::kFamilies) {
    const std::size_t at = family.prefixes.find(stem);
    if (stem.empty() || at == std::string_view::npos) continue;
    if (at == 0 || family.prefixes[at - 1] == ' ') return &family;
  }
  return nullptr;
}

std::string summary_of(const FeatureRow& feature) {
  if (feature.probe == probes::legacy_command) return text("Legacy write command {}", feature.number);
  if (feature.probe == probes::extended_command) return text("Extended write command {}", feature.number);
  if (feature.probe == probes::ioctl_method)
    return text("Method {} of object {}", feature.number, feature.qualifier);
  if (feature.probe == probes::core_mask_bit || feature.probe == probes::qp_attr_bit)
    return text("Bit {} of attr_mask", feature.number);
  return feature.probe == probes::device_attr ? "A field of ibv_device_attr_ex"
                                              : std::string(feature.summary);
}

std::optional<Feature> find_feature(Probe* probe, unsigned number, unsigned qualifier) {
  for (std::size_t i = 0; i < Feature::kCount; ++i) {
    const FeatureRow& row = catalog::kRows[i];
    if (row.probe != probe || row.number != number) continue;
    if (probe != probes::ioctl_method || row.qualifier == qualifier) return Feature::at(i);
  }
  return std::nullopt;
}

}  // namespace rdmashim
