// Why memory could not be registered.
#pragma once

#include "shim/explain/common.hpp"

namespace rdmashim {

Fault check_access(unsigned access);

// It looks at the range, its mappings, the flags, memlock, memory, fork protection, and only then the
// adapter.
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
