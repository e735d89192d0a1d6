// What this process has mapped. Reading /proc/self/maps costs as much as there are mappings, and a program
// with many queues has tens of thousands, so each question is put in a cheaper way where there is one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rdmashim {

// One line of /proc/self/maps.
struct MappedRange {
  std::uint64_t start;
  std::uint64_t end;
  bool readable;
  bool writable;
  bool shared;
  std::string file;
};

// Those that overlap [start, end), in order of address. None when /proc cannot be read.
std::vector<MappedRange> mappings_in(std::uint64_t start, std::uint64_t end);

// The same, from the text of /proc/self/maps.
std::vector<MappedRange> parse_maps(std::string_view maps, std::uint64_t start, std::uint64_t end);

std::size_t count_mappings();

// The first address in [start, end) at which nothing is mapped, or else `end`.
std::uint64_t first_unmapped(std::uint64_t start, std::uint64_t end);

// The first in a mapped file's range that has no page behind it, or else `end`.
std::uint64_t first_unbacked(std::uint64_t start, std::uint64_t end);

}  // namespace rdmashim
