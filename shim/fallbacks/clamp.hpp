// limits.clamp
#pragma once

#include <algorithm>
#include <span>

#include "shim/device.hpp"

namespace rdmashim {

// A size in a request, by the name that an error's `field` gives it.
struct Clampable {
  std::string_view field;
  std::uint32_t* value;
};

// Runs `create` until it works or fails for another reason. Each time that one of `sizes` is over its limit,
// it is lowered to that.
template <class Create>
auto create_within_limits(Device& device, std::span<const Clampable> sizes, Create create)
    -> decltype(create()) {
  constexpr int kMostFields = 6;
  std::optional<Error> first;
  for (int round = 0;; ++round) {
    auto made = create();
    if (made && first) device.record("limits.clamp", [&] { return *first; });
    if (made) return made;
    Error& error = made.error();
    const bool over = error.reason == "over_device_limit" || error.reason == "inline_too_large";
    const auto size = std::ranges::find(sizes, error.field, &Clampable::field);
    if (!over || !error.allowed || round == kMostFields || size == sizes.end()) return made;
    if (!device.policy().permits("limits.clamp")) {
      error.remedy =
          text("ask for at most {}, or allow limits.clamp and use the value granted", *error.allowed);
      return made;
    }
    *size->value = static_cast<std::uint32_t>(*error.allowed);
    if (!first) first = error;
  }
}

}  // namespace rdmashim
