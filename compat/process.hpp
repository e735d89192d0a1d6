// The limits that this process runs under.
#pragma once

#include <cstdint>
#include <optional>

namespace rdmashim {

struct Memlock {
  std::optional<std::uint64_t> soft;  // empty when unlimited
  std::optional<std::uint64_t> hard;
  bool has_capability;  // CAP_IPC_LOCK, in whatever user namespace
  bool exempt;          // the capability counts only in the initial one
};

Memlock read_memlock();

// Returns the bytes charged against memlock (VmPin). A page that is registered twice counts twice.
std::uint64_t pinned_bytes();

std::uint64_t physical_memory();

}  // namespace rdmashim
