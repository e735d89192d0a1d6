// Causes that any verb can have. Everything in this folder runs only after a native call has failed, and
// blames a cause only when the code fits it and the evidence is there.
#pragma once

#include <optional>

#include "shim/device.hpp"

namespace rdmashim {

// A cause, when one was found.
using Fault = std::optional<Error>;

Fault check_range(std::string_view field, std::uint64_t value, std::uint64_t least, std::uint64_t most);
Fault check_limit(std::string_view field, std::uint64_t value, std::int64_t device_limit);

// For a rule that few drivers enforce.
Fault only_likely(Fault fault);

// The first of several checks that found something.
Fault first_of(std::initializer_list<Fault> checks);

// The host, the credentials, the device's removal; or else the code, with what was `ruled_out`.
Error explain_common(Device& device, const Refusal& refusal, std::string_view ruled_out = "");

// Whether the refusal says that the feature is missing, or is an EINVAL where it is seen to be.
bool is_lack_of(Device& device, Feature feature, const Refusal& refusal);

// The feature is missing: every layer that is seen to lack it, and what would help.
Error explain_lack(Device& device, Feature feature, const Refusal& refusal, std::string_view field = "");

// One or the other.
Error explain_feature(Device& device, Feature feature, const Refusal& refusal);

// "upgrade rdma-core and the kernel"
std::string upgrade_remedy(Layers layers);

}  // namespace rdmashim
