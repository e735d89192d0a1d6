#include "compat/umad.hpp"

#include <fcntl.h>
#include <infiniband/umad.h>

#include <algorithm>
#include <cstring>

#include "compat/native_call.hpp"
#include "compat/once.hpp"

namespace rdmashim {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define RDMASHIM_UMAD_CALL(member, call) \
  NativeCall<decltype(call)> member { library, #call, "IBUMAD_1.0" }
// NOLINTEND(bugprone-macro-parentheses)

struct Umad {
  void* library;

  RDMASHIM_UMAD_CALL(init, umad_init);
  RDMASHIM_UMAD_CALL(open_port, umad_open_port);
  RDMASHIM_UMAD_CALL(close_port, umad_close_port);
  RDMASHIM_UMAD_CALL(size, umad_size);
  RDMASHIM_UMAD_CALL(register1, umad_register);
  RDMASHIM_UMAD_CALL(register_oui, umad_register_oui);
  RDMASHIM_UMAD_CALL(register2, umad_register2);
  RDMASHIM_UMAD_CALL(unregister, umad_unregister);
  RDMASHIM_UMAD_CALL(send, umad_send);
  RDMASHIM_UMAD_CALL(poll, umad_poll);
  RDMASHIM_UMAD_CALL(recv, umad_recv);
};

#undef RDMASHIM_UMAD_CALL

namespace {

// An SA table of a large subnet has some megabytes.
constexpr int kLongestReply = 256 << 20;

template <class... Calls>
bool all_exported(const Calls&... calls) {
  return ((calls.raw() != nullptr) && ...);
}

Result<const Umad*> load_umad() {
  RDMASHIM_TRY(library, load_library("libibumad.so.3", "umad_library_missing"));
  static constinit Once<Umad> loaded;
  const Umad& table = loaded.get([&] { return Umad{library}; });
  dlerror();  // A look-up of umad_register2 may have left a message that is not the application's.
  if (!all_exported(table.init, table.open_port, table.close_port, table.size, table.register1,
                    table.register_oui, table.unregister, table.send, table.poll, table.recv)) {
    return fail(Error("umad_library_missing", "libibumad.so.3 lacks functions of IBUMAD_1.0"));
  }
  return &table;
}

// For calls that return a number or a negative errno. Some return `stand_in` for every failure of the system
// call, whose own code is then in errno.
template <class Call, class... Args>
Native<int> counted(const Call& call, int stand_in, Args... args) {
  const int callers_errno = std::exchange(errno, 0);
  const int returned = call.raw()(args...);
  const int cause = std::exchange(errno, callers_errno);
  if (returned >= 0) return returned;
  return tl::unexpected(Refusal{call.name(), returned == -stand_in && cause != 0 ? cause : -returned, {}});
}

Native<std::uint32_t> register_agent(const Umad& library, int fd, const MadAgent& agent) {
  const std::uint8_t rmpp_version = mad_class(agent.management_class).segmented ? 1 : 0;
  umad_reg_attr attr{.mgmt_class = agent.management_class,
                     .mgmt_class_version = agent.version,
                     .oui = agent.oui,
                     .rmpp_version = rmpp_version};
  std::uint32_t id = 0;
  const Native<> newer = library.register2(fd, &attr, &id);
  if (newer) return id;
  const int code = newer.error().code;
  if (code != EOPNOTSUPP && code != ENOTTY && code != EINVAL)
    return tl::unexpected(Refusal{library.register2.name(), code, {}});

  std::uint8_t oui[] = {static_cast<std::uint8_t>(agent.oui >> 16), static_cast<std::uint8_t>(agent.oui >> 8),
                        static_cast<std::uint8_t>(agent.oui)};
  const Native<int> older =
      needs_oui(agent.management_class)
          ? counted(library.register_oui, EPERM, fd, agent.management_class, rmpp_version, oui, nullptr)
          : counted(library.register1, EPERM, fd, agent.management_class, agent.version, rmpp_version,
                    nullptr);
  return older.map([](int number) { return static_cast<std::uint32_t>(number); });
}

ib_mad_addr_t to_native(const MadAddress& to) {
  constexpr std::uint8_t kHopLimit = 255;
  ib_mad_addr_t address{.qpn = htobe32(to.qpn),
                        .qkey = htobe32(to.qkey),
                        .lid = htobe16(to.lid),
                        .sl = to.service_level,
                        .pkey_index = to.pkey_index};
  if (!to.gid) return address;
  address.grh_present = 1;
  address.gid_index = to.gid_index;
  address.hop_limit = kHopLimit;
  address.traffic_class = to.traffic_class;
  address.flow_label = htobe32(to.flow_label);
  std::ranges::copy(to.gid->raw, address.gid);
  return address;
}

// The header is 56 bytes until some port of the process is open, and 64 from then on. So its size is asked
// for at each use.
class Buffer {
 public:
  Buffer(const Umad& library, std::size_t room)
      : header_size_(library.size.raw()()), bytes_(sizeof(ib_user_mad) + header_size_ + room) {}

  ib_user_mad* header() { return reinterpret_cast<ib_user_mad*>(bytes_.data()); }
  std::uint8_t* packet() { return bytes_.data() + header_size_; }

 private:
  std::size_t header_size_;
  std::vector<std::uint8_t> bytes_;
};

}  // namespace

Result<UmadFile> UmadFile::open(const UmadPort& port) {
  // Without the module, libibumad would print a warning, and refuse for the rest of the process's life.
  RDMASHIM_CHECK(umad_abi_version());
  RDMASHIM_CHECK(port.check_carries_mads());
  RDMASHIM_TRY(library, load_umad());
  library->init.raw()();
  const Native<int> fd = counted(library->open_port, EIO, port.device.name.c_str(), port.number);
  if (!fd && fd.error().code == EINVAL) {
    return fail(
        Error("not_supported", text("libibumad does not find {}", port.node))
            .from(fd.error())
            .by(Layer::library)
            .on(port.device.name)
            .inferred()
            .fix(text("it takes device names of up to {} characters, and the first {} ports of a host",
                      UMAD_CA_NAME_LEN - 1, UMAD_MAX_PORTS)));
  }
  if (!fd) return fail(port.explain_open(fd.error()));
  fcntl(*fd, F_SETFD, FD_CLOEXEC);
  return UmadFile(library, *fd);
}

UmadFile::UmadFile(UmadFile&& other) noexcept
    : library_(other.library_), fd_(std::exchange(other.fd_, -1)), agents_(std::move(other.agents_)) {}

UmadFile::~UmadFile() {
  if (fd_ >= 0) library_->close_port.raw()(fd_);
}

Native<std::uint32_t> UmadFile::agent_id(const MadAgent& agent) {
  for (const auto& [known, id] : agents_) {
    if (known == agent) return id;
  }
  const Native<std::uint32_t> id = register_agent(*library_, fd_, agent);
  if (id) agents_.emplace_back(agent, *id);
  return id;
}

void UmadFile::make_room_for_agents(std::size_t count) {
  while (!agents_.empty() && agents_.size() + count > UMAD_CA_MAX_AGENTS) {
    library_->unregister.raw()(fd_, static_cast<int>(agents_.back().second));
    agents_.pop_back();
  }
}

Native<> UmadFile::send(std::uint32_t agent, const MadAddress& to, const MadPacket& packet,
                        std::chrono::milliseconds wait, int resends) {
  Buffer buffer(*library_, packet.size());
  buffer.header()->addr = to_native(to);
  std::ranges::copy(packet, buffer.packet());
  return counted(library_->send, EIO, fd_, static_cast<int>(agent), buffer.header(),
                 static_cast<int>(packet.size()), static_cast<int>(wait.count()), resends)
      .map([](int) {});
}

Result<std::optional<ReceivedMad>> UmadFile::receive(std::chrono::milliseconds wait) {
  const Native<int> ready = counted(library_->poll, EIO, fd_, static_cast<int>(wait.count()));
  if (!ready && (ready.error().code == ETIMEDOUT || ready.error().code == EINTR)) return std::nullopt;
  RDMASHIM_CHECK(ready);
  // A reply that does not fit stays in the queue, and its length is given.
  for (int room = kMadSize;;) {
    Buffer buffer(*library_, static_cast<std::size_t>(room));
    int length = room;
    const Native<int> got = counted(library_->recv, 0, fd_, buffer.header(), &length, 0);
    if (got && length >= 0 && length <= room) {
      return ReceivedMad{buffer.header()->agent_id,
                         static_cast<int>(buffer.header()->status),
                         {buffer.packet(), buffer.packet() + length}};
    }
    if (!got && (got.error().code == EAGAIN || got.error().code == EINTR)) return std::nullopt;
    if (!got && got.error().code != ENOSPC) return fail(got.error());
    if (got || length <= room || length > kLongestReply)
      return fail(Error("mad_bad_reply", text("a reply's length is given as {}", length)).in("length"));
    room = length;
  }
}

}  // namespace rdmashim
