// A port opened through libibumad, which is loaded at run time. Hides its four return conventions.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "compat/mad_packet.hpp"
#include "compat/umad_ports.hpp"

namespace rdmashim {

struct MadAddress {
  std::uint16_t lid = 0;
  std::uint32_t qpn = 0;
  std::uint32_t qkey = 0;
  std::uint8_t service_level = 0;
  std::uint16_t pkey_index = 0;
  std::optional<ibv_gid> gid;  // with a GID the packet gets a GRH, from this and the next three
  std::uint8_t gid_index = 0;
  std::uint8_t traffic_class = 0;
  std::uint32_t flow_label = 0;
};

struct ReceivedMad {
  std::uint32_t agent_id;
  int umad_status;  // an errno. When it is set, the bytes are the header of our own request
  std::vector<std::uint8_t> bytes;
};

struct Umad;

// Not thread-safe.
class UmadFile {
 public:
  static Result<UmadFile> open(const UmadPort& port);
  UmadFile(UmadFile&& other) noexcept;
  UmadFile& operator=(UmadFile&&) = delete;
  ~UmadFile();

  // Returns the agent's id. Registers it on first use, with an empty method mask, which claims no incoming
  // request.
  Native<std::uint32_t> agent_id(const MadAgent& agent);
  // A descriptor holds 32 agents. Call this while no request is in flight.
  void make_room_for_agents(std::size_t count);

  // Sends a MAD. The kernel sends it `1 + resends` times, `wait` apart, and drops any reply that comes after
  // that.
  Native<> send(std::uint32_t agent, const MadAddress& to, const MadPacket& packet,
                std::chrono::milliseconds wait, int resends);
  // Receives a MAD. Empty on a time-out or a signal.
  Result<std::optional<ReceivedMad>> receive(std::chrono::milliseconds wait);

 private:
  UmadFile(const Umad* library, int fd) : library_(library), fd_(fd) {}

  const Umad* library_;
  int fd_;
  std::vector<std::pair<MadAgent, std::uint32_t>> agents_;
};

}  // namespace rdmashim
