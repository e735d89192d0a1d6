// Parts of the verbs ABI that are newer than the oldest headers that the project builds with (release 44).
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

namespace rdmashim::newer {

constexpr unsigned kAccessFlushGlobal = 1U << 8;
constexpr unsigned kAccessFlushPersistent = 1U << 9;
constexpr std::uint64_t kQpWithFlush = 1U << 11;
constexpr std::uint8_t kFlushGlobal = 1;
constexpr std::uint8_t kFlushRange = 0;

// Bits of device_cap_flags_ex.
constexpr std::uint64_t kDeviceFlushGlobal = 1ULL << 38;
constexpr std::uint64_t kDeviceFlushPersistent = 1ULL << 39;
constexpr std::uint64_t kDeviceAtomicWrite = 1ULL << 40;
constexpr std::uint64_t kDeviceBounceBuffers = 1ULL << 41;

using WrFlush = void (*)(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t remote_address, std::size_t length,
                         std::uint8_t type, std::uint8_t level);

// The slot after wr_atomic_write. It exists only in a QP that was created with kQpWithFlush.
inline WrFlush wr_flush(const ibv_qp_ex* qp) {
  const char* after =
      reinterpret_cast<const char*>(qp) + offsetof(ibv_qp_ex, wr_atomic_write) + sizeof(void*);
  return *reinterpret_cast<const WrFlush*>(after);
}

}  // namespace rdmashim::newer
