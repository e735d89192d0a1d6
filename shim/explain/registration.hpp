// Why memory could not be registered.
#pragma once

#include "compat/process.hpp"
#include "probes/registrable.hpp"
#include "shim/explain/common.hpp"

namespace rdmashim {

struct MemoryFacts {
  AddressSpace space;  // around the range; no mappings at all when /proc could not be read
  Memlock memlock;
  std::uint64_t pinned;
  std::optional<std::uint64_t> memory_limit;  // the cgroup's
  std::uint64_t physical_memory;
  std::optional<bool> fork_protection;  // empty where the library does not tell
  std::uint64_t max_map_count;
  std::uint64_t max_mr_size;
  std::optional<TranslationTable> table;
  std::optional<std::uint64_t> past_file;  // the first address of the range that lies beyond its file's end
  bool limits_everyone;                    // the driver may hold CAP_IPC_LOCK to memlock too
};

// The range, its mappings, the flags, memlock, memory, fork protection, and only then the adapter.
Fault check_registration(const rdmashim_region& region, const Refusal& refusal, const MemoryFacts& facts);

Error explain_registration(Device& device, const rdmashim_region& region, const Refusal& refusal);

struct DmabufRequest {
  std::uint64_t offset;
  std::size_t length;
  std::uint64_t iova;
  int fd;
  unsigned access;
};

Error explain_dmabuf(Device& device, const DmabufRequest& request, const Refusal& refusal);

}  // namespace rdmashim
