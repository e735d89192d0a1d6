// Requests sent straight to the uverbs node, for kernels from 5.0. None of them creates or changes anything.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/guest/device.hpp"

namespace rdmashim::test {

// The has_* and passes_* functions throw on an answer that means neither yes nor no.
class RawUverbs {
 public:
  RawUverbs();
  ~RawUverbs();
  RawUverbs(const RawUverbs&) = delete;
  RawUverbs& operator=(const RawUverbs&) = delete;

  bool has_write_command(uint32_t number) const;
  bool has_extended_command(uint32_t number) const;
  bool has_method(uint16_t object, uint16_t method) const;

  // Whether the kernel core lets this attr_mask bit past, in the legacy or the extended MODIFY_QP.
  bool passes_mask_bit(int bit) const;

  // The answer to the extended QUERY_DEVICE, cut to the length that the kernel states. Empty without the
  // command.
  std::vector<unsigned char> device_attributes() const;

 private:
  // Copies a header to the last bytes before an unreadable page, so that the kernel faults on what follows.
  template <typename Header>
  Header* before_guard(const Header& header) const;
  int write_error(const void* request, std::size_t size) const;
  template <typename Body>
  int extended_error(uint32_t number, const Body& body, std::vector<unsigned char>& response) const;

  Device device_;
  unsigned char* pages_;
};

}  // namespace rdmashim::test
