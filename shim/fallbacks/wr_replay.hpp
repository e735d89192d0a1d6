// Posts a batch that was built as a chain through the provider's own ibv_wr_* calls, which take all or
// nothing.
#pragma once

#include <rdmashim/post.h>

namespace rdmashim {

// ibv_send_wr has no fields for these two, so they borrow those of an atomic.
constexpr auto kWrFlush = static_cast<ibv_wr_opcode>(14);

inline decltype(ibv_send_wr::wr.atomic) flush_operands(uint32_t rkey, uint64_t address, size_t length,
                                                       uint8_t type, uint8_t level) {
  return {address, length, uint64_t{level} << 8 | type, rkey};
}

inline decltype(ibv_send_wr::wr.atomic) atomic_write_operands(uint32_t rkey, uint64_t address,
                                                              uint64_t value) {
  return {address, value, 0, rkey};
}

// Returns what ibv_wr_complete did.
int replay(rdmashim_wr_ops* native, const ibv_send_wr* chain);

}  // namespace rdmashim
