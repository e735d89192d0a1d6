// How much memory can be registered. It is computed: a search by trial would fault the memory in, and drain a
// table that other processes share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "compat/drivers.hpp"

namespace rdmashim {

// The adapter's table of page addresses, on the drivers whose table has a fixed size.
struct TranslationTable {
  std::uint64_t bytes;
  std::uint64_t largest_region;
  std::string_view parameter;  // the module parameter that enlarges it
  std::uint64_t parameter_value;
};

std::optional<TranslationTable> translation_table(const Driver& driver);

struct Registrable {
  std::uint64_t bytes;
  const char* bound_by;
};

// For this process, when it has already pinned so many bytes.
Registrable registrable(const Driver& driver, std::uint64_t pinned);

std::uint64_t physical_memory();

}  // namespace rdmashim
