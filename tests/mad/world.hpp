// What the fakes do and what they saw. It lies in a mapped file, which a test shares with its children.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>

namespace rdmashim::fake::mad {

using Packet = std::array<std::uint8_t, 256>;

// A big-endian number, written over the reply.
struct Patch {
  int offset = 0;
  int size = 0;
  std::uint64_t value = 0;
};

// How an agent treats a request. Its reply is the request, turned into a response.
struct Answer {
  std::uint8_t mgmt_class = 0;
  std::uint16_t attribute = 0;  // 0 for any
  int times = -1;               // how often it applies; -1 for ever
  std::uint16_t status = 0;
  int umad_status = 0;
  bool lost = false;  // not even the kernel reports on it
  int delay_ms = 0;
  int length = 256;
  int claimed_length = 0;  // what umad_recv says, when that is not the truth
  std::array<Patch, 8> patches{};
};

struct Sent {
  Packet packet;
  std::uint16_t lid;
  std::uint32_t qpn;
  std::uint32_t qkey;
  std::uint8_t sl;
  std::uint16_t pkey_index;
  bool grh;
  std::array<std::uint8_t, 16> gid;
  int timeout_ms;
  int retries;

  std::uint64_t number(int offset, int size) const {
    std::uint64_t value = 0;
    for (int at = offset; at < offset + size; ++at) value = value << 8 | packet.at(at);
    return value;
  }
};

struct World {
  // The first that applies is used. A request with none times out.
  std::array<Answer, 16> answers{};
  int answer_count = 0;
  bool kernel_has_register2 = true;
  bool has_qp0 = true;
  bool needs_grh = false;
  int open_errno = 0;
  int send_errno = 0;
  int read_errno = 0;

  std::array<Sent, 128> sent{};
  int sent_count = 0;
  int opened_port = 0;
  int open_files = 0;
  int registrations = 0;
  int older_registrations = 0;
  std::uint32_t last_oui = 0;
  bool claimed_requests = false;  // some method mask was not empty
  bool opened_issm = false;
};

struct UnmapWorld {
  void operator()(World* world) const { munmap(world, sizeof(World)); }
};
using SharedWorld = std::unique_ptr<World, UnmapWorld>;

inline SharedWorld map_world() {
  const char* path = std::getenv("FAKE_UMAD_WORLD");
  const int fd = path != nullptr ? openat(AT_FDCWD, path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
  if (fd < 0 || ftruncate(fd, sizeof(World)) != 0) std::abort();
  void* start = mmap(nullptr, sizeof(World), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  close(fd);
  if (start == MAP_FAILED) std::abort();
  return SharedWorld(static_cast<World*>(start));
}

}  // namespace rdmashim::fake::mad
