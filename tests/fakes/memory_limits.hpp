// The memory and the memlock limit that this process seems to have, whatever the machine's own are.
#pragma once

#include <cstdint>

namespace rdmashim::fake {

// While it lives, the thread that made it also goes without CAP_IPC_LOCK.
class MemoryLimits {
 public:
  MemoryLimits();  // 64 GiB, and no memlock limit
  ~MemoryLimits();
  MemoryLimits(const MemoryLimits&) = delete;
  MemoryLimits& operator=(const MemoryLimits&) = delete;

  static void set_physical(std::uint64_t bytes);
  static void set_memlock(std::uint64_t bytes);

 private:
  bool had_capability_;
};

}  // namespace rdmashim::fake
