#include "report/fleet/difference.hpp"

#include <algorithm>
#include <map>

#include "compat/files.hpp"

namespace rdmashim {
namespace {

using Devices = std::vector<const DeviceReport*>;

// An upgrade can rename a device, and another host can have another adapter. The closest match is tried
// first.
constexpr bool (*kMatches[])(const DeviceReport&, const DeviceReport&) = {
    [](const DeviceReport& one, const DeviceReport& other) { return one.name == other.name; },
    [](const DeviceReport& one, const DeviceReport& other) { return one.driver == other.driver; },
    [](const DeviceReport&, const DeviceReport&) { return true; },
};

// The partner of each device in `before`, or null. Partners are taken out of `left`.
Devices pair_off(const std::vector<DeviceReport>& before, Devices& left) {
  Devices partners(before.size());
  for (const auto matches : kMatches) {
    for (std::size_t i = 0; i < before.size(); ++i) {
      if (partners[i] != nullptr) continue;
      const auto found =
          std::ranges::find_if(left, [&](const DeviceReport* one) { return matches(before[i], *one); });
      if (found == left.end()) continue;
      partners[i] = *found;
      left.erase(found);
    }
  }
  return partners;
}

void add_context(Changes& changes, std::string_view name, std::string_view before, std::string_view after) {
  if (before != after && !before.empty() && !after.empty())
    changes.context.push_back({{name, std::string(before)}, {name, std::string(after)}});
}

class Comparison {
 public:
  Comparison(const Report& before, const Report& after)
      : before_(before),
        after_(after),
        // Up to `objects`, each level sees more of the layers that refuse.
        equally_deep_(std::min(before.level, Level::objects) == std::min(after.level, Level::objects)) {}

  Difference done() && {
    compare_hosts();
    Devices left;
    for (const DeviceReport& device : after_.devices) left.push_back(&device);
    const Devices partners = pair_off(before_.devices, left);
    for (std::size_t i = 0; i < partners.size(); ++i) compare_devices(&before_.devices[i], partners[i]);
    for (const DeviceReport* added : left) compare_devices(nullptr, added);
    return std::move(difference_);
  }

 private:
  void compare_hosts() {
    Changes& host = difference_.host = {before_.host.name, after_.host.name};
    add_context(host, "kernel", before_.host.kernel, after_.host.kernel);
    add_context(host, "libibverbs", base_name(before_.host.library), base_name(after_.host.library));
    add_context(host, "level", name(before_.level), name(after_.level));
    compare_traits(host, traits_of(before_), traits_of(after_));
  }

  void compare_devices(const DeviceReport* before, const DeviceReport* after) {
    Changes& changes = difference_.devices.emplace_back();
    if (before != nullptr) changes.before = before->name;
    if (after != nullptr) changes.after = after->name;
    if (before == nullptr || after == nullptr) {
      const auto presence = [](const DeviceReport* device) {
        return device != nullptr ? Trait{"device", "present", Tone::good}
                                 : Trait{"device", "absent", Tone::bad};
      };
      return compare_trait(changes, presence(before), presence(after));
    }
    add_context(changes, "firmware", before->firmware, after->firmware);
    compare_traits(changes, traits_of(*before, before_.level), traits_of(*after, after_.level));
  }

  void compare_traits(Changes& changes, const std::vector<Trait>& before, const std::vector<Trait>& after) {
    const auto missing = [](const Trait& other) {
      return Trait{other.name, std::string(kNotReported), Tone::doubtful};
    };
    std::multimap<std::string_view, const Trait*> unmatched;
    for (const Trait& trait : after) unmatched.emplace(trait.name, &trait);
    for (const Trait& trait : before) {
      const auto partner = unmatched.extract(trait.name);
      compare_trait(changes, trait, partner ? *partner.mapped() : missing(trait));
    }
    for (const auto& [name, trait] : unmatched) compare_trait(changes, missing(*trait), *trait);
  }

  void compare_trait(Changes& changes, const Trait& before, const Trait& after) {
    if (before.unprobed || after.unprobed) {
      difference_.not_compared += before.unprobed != after.unprobed ? 1 : 0;
    } else if (before.value != after.value || (equally_deep_ && before.detail() != after.detail())) {
      changes.traits.push_back({before, after});
      ++difference_.changes;
    }
  }

  const Report& before_;
  const Report& after_;
  bool equally_deep_;
  Difference difference_;
};

}  // namespace

Difference compare(const Report& before, const Report& after) { return Comparison(before, after).done(); }

}  // namespace rdmashim
