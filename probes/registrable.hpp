// Computes how much memory can be registered. Measuring it would fault the memory in, and exhaust a
// translation table that other processes share.
#pragma once

#include <cstdint>

#include "compat/drivers.hpp"

namespace rdmashim {

struct Registrable {
  std::uint64_t bytes;
  const char* bound_by;
};

// Computes the amount for this process, given the bytes that it has already pinned.
Registrable registrable(const Driver& driver, std::uint64_t pinned);

}  // namespace rdmashim
