// How much memory can be registered. It is computed: a search by trial would fault the memory in, and drain a
// table that other processes share.
#pragma once

#include <cstdint>

#include "compat/drivers.hpp"

namespace rdmashim {

struct Registrable {
  std::uint64_t bytes;
  const char* bound_by;
};

// For this process, when it has already pinned so many bytes.
Registrable registrable(const Driver& driver, std::uint64_t pinned);

}  // namespace rdmashim
