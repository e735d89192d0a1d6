// Which write commands a kernel has, and which of them a driver asks for.
#pragma once

#include "tests/fakes/profiles.hpp"

namespace rdmashim::fake::kernel {

constexpr int kFuture = kernels::future.tree;

inline constexpr std::uint32_t kExtendedFlag = 0x80000000;
inline constexpr unsigned kQueryDevice = 1;
inline constexpr unsigned kModifyQp = 26;
inline constexpr unsigned kLastLegacy = 40;

struct Command {
  unsigned number;
  const char* name;
  unsigned request;   // bytes; for an extended command, the least that it accepts
  unsigned response;  // bytes
  Op needs = Op::basic;
  int since = 0;
};

// Null if this kernel has no handler for the number.
const Command* find_command(bool extended, unsigned number);
// The hand-written mask of kernels up to 4.20, which can name commands that have no handler.
bool in_driver_mask(const Device& device, bool extended, unsigned number);
// The per-device table of later kernels.
const Command* find_for_device(const Device& device, bool extended, unsigned number);
// One more than the highest number with a handler: in this kernel or, given a device, for that device.
unsigned table_size(bool extended, const Device* device = nullptr);

}  // namespace rdmashim::fake::kernel
