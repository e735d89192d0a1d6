// libibumad with its return conventions, and behind it the kernel's handling of ids, time-outs and long
// replies.
#include <infiniband/umad.h>
#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "tests/mad/world.hpp"

namespace {

using namespace rdmashim::fake::mad;
using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

struct Queued {
  int agent;
  int umad_status;
  int claimed_length;
  std::vector<std::uint8_t> bytes;
};

struct File {
  SharedWorld world = map_world();
  std::array<std::optional<int>, UMAD_CA_MAX_AGENTS> agents;
  std::multimap<Clock::time_point, Queued> queue;

  bool readable() const { return !queue.empty() && queue.begin()->first <= Clock::now(); }
};

std::map<int, File> files;
std::size_t header_size = 56;

int fail(int error, int returned) {
  errno = error;
  return returned;
}

// The agent's id, or a negative errno.
int add_agent(File& file, int mgmt_class, std::uint32_t oui, bool claims_requests) {
  if ((mgmt_class & 0x7F) == 1 && !file.world->has_qp0) return -EPROTONOSUPPORT;
  auto* const unused = std::ranges::find(file.agents, std::optional<int>());
  if (unused == file.agents.end()) return -ENOMEM;
  *unused = mgmt_class;
  ++file.world->registrations;
  file.world->last_oui = oui;
  file.world->claimed_requests |= claims_requests;
  return static_cast<int>(unused - file.agents.begin());
}

int add_older_agent(int fd, int mgmt_class, std::uint32_t oui, const long* mask) {
  File& file = files.at(fd);
  ++file.world->older_registrations;
  const int id = add_agent(file, mgmt_class, oui, mask != nullptr && (mask[0] | mask[1]) != 0);
  return id >= 0 ? id : fail(-id, -EPERM);
}

const Answer* answer_to(World& world, const Sent& request) {
  for (int i = 0; i < world.answer_count; ++i) {
    Answer& answer = world.answers.at(i);
    if (answer.mgmt_class != request.packet[1] || answer.times == 0) continue;
    if (answer.attribute != 0 && answer.attribute != request.number(16, 2)) continue;
    if (answer.times > 0) --answer.times;
    return &answer;
  }
  return nullptr;
}

std::vector<std::uint8_t> reply(const Sent& request, const Answer& answer) {
  std::vector<std::uint8_t> bytes(request.packet.begin(), request.packet.end());
  bytes.resize(std::max(256, answer.length));
  const auto write = [&](const Patch& patch) {
    for (int i = 0; i < patch.size; ++i)
      bytes.at(patch.offset + i) = patch.value >> 8 * (patch.size - 1 - i) & 0xFF;
  };
  write({3, 1, bytes[3] == 2 ? 0x81U : bytes[3] | 0x80U});
  write({4, 2, answer.status | (bytes[1] == 0x81 ? 0x8000U : 0U)});
  std::ranges::for_each(answer.patches, write);
  bytes.resize(answer.length);
  return bytes;
}

Sent record(const ib_user_mad& mad, int timeout_ms, int retries) {
  const ib_mad_addr_t& to = mad.addr;
  Sent sent{{}, be16toh(to.lid), be32toh(to.qpn), be32toh(to.qkey), to.sl, to.pkey_index, to.grh_present != 0,
            {}, timeout_ms,      retries};
  std::memcpy(sent.packet.data(), reinterpret_cast<const char*>(&mad) + header_size, sent.packet.size());
  std::ranges::copy(to.gid, sent.gid.begin());
  std::fill_n(&sent.packet[8], 4, 0xA5);  // the kernel's half of the transaction id
  return sent;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int umad_init() { return 0; }

size_t umad_size() { return header_size; }

int umad_open_port(const char* device, int port) {
  File file;
  if (std::strlen(device) >= UMAD_CA_NAME_LEN) return -EINVAL;
  if (file.world->open_errno != 0) return fail(file.world->open_errno, -EIO);
  file.world->opened_port = port;
  ++file.world->open_files;
  header_size = sizeof(ib_user_mad);
  return files.emplace(open("/dev/null", O_RDWR), std::move(file)).first->first;
}

int umad_close_port(int fd) {
  --files.at(fd).world->open_files;
  files.erase(fd);
  return close(fd);
}

int umad_register(int fd, int mgmt_class, int, uint8_t, long mask[16 / sizeof(long)]) {
  return add_older_agent(fd, mgmt_class, 0x001405, mask);
}

int umad_register_oui(int fd, int mgmt_class, uint8_t, uint8_t oui[3], long mask[16 / sizeof(long)]) {
  return add_older_agent(fd, mgmt_class, oui[0] << 16 | oui[1] << 8 | oui[2], mask);
}

#ifdef WITH_REGISTER2
int umad_register2(int fd, umad_reg_attr* attr, uint32_t* agent) {
  File& file = files.at(fd);
  if (!file.world->kernel_has_register2) {
    if (attr->flags != 0) return fail(ENOTTY, ENOTTY);
    ++file.world->older_registrations;
  }
  const int id =
      add_agent(file, attr->mgmt_class, attr->oui, (attr->method_mask[0] | attr->method_mask[1]) != 0);
  if (id < 0) return fail(-id, -id);
  *agent = id;
  return 0;
}
#endif

int umad_unregister(int fd, int agent) {
  files.at(fd).agents.at(agent).reset();
  return 0;
}

int umad_send(int fd, int agent, void* umad, int length, int timeout_ms, int retries) {
  File& file = files.at(fd);
  World& world = *file.world;
  if (world.send_errno != 0) return fail(world.send_errno, -EIO);
  const Sent sent = record(*static_cast<ib_user_mad*>(umad), timeout_ms, retries);
  if (length != 256 || file.agents.at(agent) != sent.packet[1]) return fail(EINVAL, -EIO);
  if (world.needs_grh && !sent.grh) return fail(EINVAL, -EIO);
  world.sent.at(world.sent_count++) = sent;

  const Answer* answer = answer_to(world, sent);
  if (timeout_ms == 0 || (answer != nullptr && answer->lost)) return 0;
  const int patience = timeout_ms * (1 + retries);
  const std::vector header(sent.packet.begin(), sent.packet.begin() + 24);
  if (answer == nullptr || answer->delay_ms > patience) {
    file.queue.emplace(Clock::now() + milliseconds(patience), Queued{agent, ETIMEDOUT, 0, header});
  } else {
    file.queue.emplace(Clock::now() + milliseconds(answer->delay_ms),
                       Queued{agent, answer->umad_status, answer->claimed_length,
                              answer->umad_status != 0 ? header : reply(sent, *answer)});
  }
  return 0;
}

int umad_poll(int fd, int timeout_ms) {
  const File& file = files.at(fd);
  const Clock::time_point end = Clock::now() + milliseconds(timeout_ms);
  while (!file.readable() && file.world->read_errno == 0) {
    if (timeout_ms >= 0 && Clock::now() >= end) return -ETIMEDOUT;
    if (poll(nullptr, 0, 1) < 0) return -EIO;
  }
  return 0;
}

int umad_recv(int fd, void* umad, int* length, int timeout_ms) {
  File& file = files.at(fd);
  if (const int waited = timeout_ms != 0 ? umad_poll(fd, timeout_ms) : 0; waited != 0) return waited;
  const int error = file.world->read_errno != 0 || file.readable() ? file.world->read_errno : EAGAIN;
  if (error != 0) return fail(error, -error);
  const Queued& next = file.queue.begin()->second;
  const int room =
      std::exchange(*length, next.claimed_length != 0 ? next.claimed_length : std::ssize(next.bytes));
  if (*length > room) return fail(ENOSPC, -ENOSPC);
  auto* mad = static_cast<ib_user_mad*>(umad);
  mad->agent_id = next.agent;
  mad->status = next.umad_status;
  std::ranges::copy(next.bytes, static_cast<std::uint8_t*>(umad) + header_size);
  file.queue.erase(file.queue.begin());
  return static_cast<int>(mad->agent_id);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
