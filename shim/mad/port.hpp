// Choosing and opening a port for management datagrams.
#pragma once

#include <string>

#include "compat/umad.hpp"

namespace rdmashim::mad {

// Not thread-safe.
struct OpenPort {
  UmadPort facts;  // as last read
  UmadFile file;
  std::string skipped;
  std::uint32_t last_transaction = 0;

  // A subnet manager can come, go and renumber while the port is open.
  Result<> refresh();
};

// An empty name is any device, and 0 any port.
Result<OpenPort> open_port(std::string_view device, std::uint8_t number);

}  // namespace rdmashim::mad
