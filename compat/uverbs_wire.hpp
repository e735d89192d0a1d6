// The uverbs wire formats that the probes send. They are written out here because the build machine's kernel
// headers can be older than the kernels that the program meets.
#pragma once

#include <sys/ioctl.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace rdmashim::wire {

constexpr std::uint32_t kExtended = 0x80000000;

constexpr std::uint32_t kQueryDevice = 1;
constexpr std::uint32_t kModifyQp = 26;

struct Header {
  std::uint32_t command;
  std::uint16_t in_words;  // legacy: 4-byte words, header included; extended: 8-byte words of the body
  std::uint16_t out_words;
};

struct ExtendedHeaders {
  Header header;
  std::uint64_t response;
  std::uint16_t provider_in_words;
  std::uint16_t provider_out_words;
  std::uint32_t reserved;
};

struct IoctlHeader {
  std::uint16_t length;
  std::uint16_t object;
  std::uint16_t method;
  std::uint16_t attribute_count;
  std::uint64_t reserved1;
  std::uint32_t driver_id;
  std::uint32_t reserved2;
};

constexpr std::size_t kIoctlAttributeSize = 16;
constexpr unsigned long kIoctlRequest = _IOWR(0x1B, 1, IoctlHeader);

struct ModifyQp {
  std::array<std::byte, 64> addresses;
  std::uint32_t qp_handle;
  std::uint32_t attr_mask;
  std::array<std::byte, 24> keys_and_numbers;
  std::uint8_t qp_state;
  std::array<std::byte, 15> small_attributes;
};

struct ExtendedModifyQp {
  ModifyQp base;
  std::uint32_t rate_limit;
  std::uint32_t reserved;
};

// In the reply to extended QUERY_DEVICE.
constexpr std::size_t kResponseLengthOffset = 180;

static_assert(sizeof(Header) == 8 && sizeof(ExtendedHeaders) == 24 && sizeof(IoctlHeader) == 24);
static_assert(sizeof(ModifyQp) == 112 && offsetof(ModifyQp, qp_state) == 96);
static_assert(sizeof(ExtendedModifyQp) == 120);

}  // namespace rdmashim::wire
