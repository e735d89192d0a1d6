// Requests and their replies: deadlines, transaction ids, busy agents and redirections.
#pragma once

#include <span>

#include "shim/mad/port.hpp"
#include "shim/mad/request.hpp"

namespace rdmashim::mad {

// Whole, matched to its request, and with a good status.
struct Reply {
  std::vector<std::uint8_t> packet;
  std::size_t data_offset;
  std::size_t data_size;
  MadAddress from;
  std::uint16_t redirects;
  std::uint32_t busy_replies;

  MadBytes data() const { return MadBytes(packet).subspan(data_offset, data_size); }
};

// All are in flight together, so it takes as long as the slowest. The outcomes are in the same order.
std::vector<Result<Reply>> call_all(OpenPort& port, std::span<const rdmashim_mad_request> requests);

Result<Reply> call(OpenPort& port, const rdmashim_mad_request& request);

Result<> send_only(OpenPort& port, const rdmashim_mad_request& request);

// The error in the kernel's header of a packet, if any.
Result<> check_umad_status(int status);

}  // namespace rdmashim::mad
