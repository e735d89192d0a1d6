// Choosing a partition by its P_Key.
#pragma once

#include "shim/device.hpp"

namespace rdmashim {

constexpr std::uint16_t kFullMember = 0x8000;

constexpr std::uint16_t partition_of(std::uint16_t pkey) { return pkey & (kFullMember - 1); }

struct PkeyEntry {
  std::uint16_t index = 0;
  std::uint16_t pkey = 0;  // with the port's own membership bit
};

// A full member's entry goes before a limited one's.
Result<PkeyEntry> find_pkey(Device& device, std::uint8_t port, std::uint16_t pkey);

}  // namespace rdmashim
