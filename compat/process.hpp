// The limits that this process runs under, and its address space.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rdmashim {

struct Memlock {
  std::optional<std::uint64_t> soft;  // empty when unlimited
  std::optional<std::uint64_t> hard;
  bool has_capability;  // CAP_IPC_LOCK, in whatever user namespace
  bool exempt;          // the capability counts only in the initial one
};

Memlock read_memlock();

// What the kernel has charged against the limit (VmPin). A page that is registered twice counts twice.
std::uint64_t pinned_bytes();

// One line of /proc/self/maps.
struct MappedRange {
  std::uint64_t start;
  std::uint64_t end;
  bool readable;
  bool writable;
  bool shared;
  std::string file;
};

struct AddressSpace {
  std::vector<MappedRange> overlapping;  // in order of address
  std::size_t mapping_count;
};

// The mappings that overlap [start, end), from the text of /proc/self/maps.
AddressSpace parse_maps(std::string_view maps, std::uint64_t start, std::uint64_t end);

}  // namespace rdmashim
