// limits.clamp
#pragma once

#include "shim/device.hpp"

namespace rdmashim {

// Runs `create` until it works or fails for another reason. Each time the error is a field over its limit,
// `lower` is given the field and the limit, and returns whether it is one that it can change.
template <class Create, class Lower>
auto create_within_limits(Device& device, Create create, Lower lower) -> decltype(create()) {
  constexpr int kMostFields = 6;
  std::optional<Error> first;
  for (int round = 0;; ++round) {
    auto made = create();
    if (made && first) device.record("limits.clamp", [&] { return *first; });
    if (made) return made;
    Error& error = made.error();
    const bool over = error.reason == "over_device_limit" || error.reason == "inline_too_large";
    if (!over || !error.allowed || round == kMostFields ||
        !lower(error.field, static_cast<std::uint32_t>(*error.allowed))) {
      return made;
    }
    if (!device.policy().permits("limits.clamp")) {
      error.remedy =
          text("ask for at most {}, or allow limits.clamp and use the value granted", *error.allowed);
      return made;
    }
    if (!first) first = error;
  }
}

}  // namespace rdmashim
