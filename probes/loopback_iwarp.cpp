// This writes to the kernel's connection manager itself. librdmacm would open a context and keep it, and hand
// that to the program's own connections later.
#include "probes/loopback_iwarp.hpp"

#include <fcntl.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

#include <cstring>
#include <random>

#include "compat/handles.hpp"
#include "probes/exchange.hpp"

namespace rdmashim {
namespace {

constexpr std::uint32_t kWaitMs = 2000;
constexpr std::uint32_t kNoIndex = UINT32_MAX;
// The kernel reports no event for an id whose uid is 0.
constexpr std::uint64_t kUid = 1;

// From enum rdma_cm_event_type, which the kernel's headers do not export.
enum class CmEvent : std::uint8_t {
  addr_resolved = 0,
  route_resolved = 2,
  connect_request = 4,
  established = 9
};

// The commands hold an address of either family in a sockaddr_in6.
Result<sockaddr_in6> address_of(const Port& port) {
  const std::string netdev = port.gids.empty() ? "" : port.gids.front().netdev;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return fail(refused_by_system("getifaddrs"));
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family || entry->ifa_name != netdev)
        continue;
      sockaddr_in6 address{};
      std::memcpy(&address, entry->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
      return address;
    }
  }
  return fail(Error("no_address", text("the network interface of port {} has no IP address", port.number)));
}

Result<Descriptor> open_connection_manager() {
  constexpr const char* kNode = "/dev/infiniband/rdma_cm";
  Descriptor node(open(kNode, O_RDWR | O_CLOEXEC | O_NONBLOCK));
  if (node) return node;
  const Refusal refusal = refused_by_system("open");
  if (refusal.code == EMFILE || refusal.code == ENFILE) return fail(refusal);
  return fail(Error("rdmacm_missing", text("{} cannot be opened", kNode))
                  .from(refusal)
                  .fix(text("`modprobe rdma_ucm`, and let this user and container open {}", kNode)));
}

// Two devices can have one GUID, as rxe and siw do on one link. The index needs kernel 5.8 and rdma-core 30.
bool leads_to(const rdma_ucm_query_route_resp& route, ibv_device* device, std::uint64_t node_guid) {
  const auto index_of =
      NativeCall<int(ibv_device*)>(verbs().library, "ibv_get_device_index", "IBVERBS_1.9").raw();
  const auto index = index_of != nullptr ? static_cast<std::uint32_t>(index_of(device)) : kNoIndex;
  if (index != kNoIndex && route.ibdev_index != kNoIndex) return index == route.ibdev_index;
  // Only InfiniBand and RoCE have path records.
  return route.node_guid == node_guid && route.num_paths == 0;
}

class Connection {
 public:
  explicit Connection(Descriptor node) : node_(std::move(node)) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // Closing the node is not enough if the program has forked meanwhile.
  ~Connection() {
    for (const Id& id : {client_, server_, listener_}) {
      rdma_ucm_destroy_id_resp unused{};
      if (id)
        static_cast<void>(
            ask("rdma_destroy_id", RDMA_USER_CM_CMD_DESTROY_ID, rdma_ucm_destroy_id{.id = *id}, unused));
    }
  }

  // The value is the address with the port that the kernel chose.
  Result<sockaddr_in6> listen(const sockaddr_in6& address) {
    RDMASHIM_TRY(id, create_id());
    listener_ = id;
    RDMASHIM_CHECK(
        tell("rdma_bind_addr", RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{.addr = address, .id = id}));
    RDMASHIM_CHECK(tell("rdma_listen", RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{.id = id, .backlog = 1}));
    RDMASHIM_TRY(route, route_of(id));
    return route.src_addr;
  }

  Result<rdma_ucm_query_route_resp> resolve(const sockaddr_in6& source, const sockaddr_in6& destination) {
    RDMASHIM_TRY(id, create_id());
    client_ = id;
    RDMASHIM_CHECK(tell("rdma_resolve_addr", RDMA_USER_CM_CMD_RESOLVE_IP,
                        rdma_ucm_resolve_ip{source, destination, id, kWaitMs}));
    RDMASHIM_CHECK(expect(CmEvent::addr_resolved));
    RDMASHIM_CHECK(
        tell("rdma_resolve_route", RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{id, kWaitMs}));
    RDMASHIM_CHECK(expect(CmEvent::route_resolved));
    return route_of(id);
  }

  Result<> connect(const ibv_qp& sender, const ibv_qp& receiver) {
    // The listener can be reached from the network for a moment. Only a request with this is accepted.
    const std::uint32_t token = std::random_device()();
    rdma_ucm_conn_param parameters{.qp_num = sender.qp_num,
                                   .private_data_len = sizeof token,
                                   .responder_resources = 1,
                                   .initiator_depth = 1,
                                   .valid = 1};
    std::memcpy(parameters.private_data, &token, sizeof token);
    RDMASHIM_CHECK(tell("rdma_connect", RDMA_USER_CM_CMD_CONNECT,
                        rdma_ucm_connect{.conn_param = parameters, .id = client_.value_or(0)}));
    RDMASHIM_TRY(request, expect(CmEvent::connect_request));
    server_ = request.id;
    if (std::memcmp(request.param.conn.private_data, &token, sizeof token) != 0)
      return fail(Error("probe_inconclusive", "another program connected to the trial's listener"));
    parameters.qp_num = receiver.qp_num;
    RDMASHIM_CHECK(tell("rdma_accept", RDMA_USER_CM_CMD_ACCEPT,
                        rdma_ucm_accept{.uid = kUid, .conn_param = parameters, .id = request.id}));
    RDMASHIM_CHECK(expect(CmEvent::established));
    RDMASHIM_CHECK(expect(CmEvent::established));
    return {};
  }

 private:
  using Id = std::optional<std::uint32_t>;

  template <class Body>
  Native<> tell(const char* call, std::uint32_t command, const Body& body,
                std::uint16_t answer_size = 0) const {
    const struct {
      rdma_ucm_cmd_hdr header;
      Body body;
    } message{{command, sizeof body, answer_size}, body};
    if (write(node_.get(), &message, sizeof message) < 0) return tl::unexpected(refused_by_system(call));
    return {};
  }

  template <class Body, class Answer>
  Native<> ask(const char* call, std::uint32_t command, Body body, Answer& answer) const {
    body.response = reinterpret_cast<std::uintptr_t>(&answer);
    return tell(call, command, body, sizeof answer);
  }

  Result<std::uint32_t> create_id() const {
    rdma_ucm_create_id_resp created{};
    RDMASHIM_CHECK(ask("rdma_create_id", RDMA_USER_CM_CMD_CREATE_ID,
                       rdma_ucm_create_id{.uid = kUid, .ps = RDMA_PS_TCP, .qp_type = IBV_QPT_RC}, created));
    return created.id;
  }

  Result<rdma_ucm_query_route_resp> route_of(std::uint32_t id) const {
    rdma_ucm_query_route_resp route{.ibdev_index = kNoIndex};
    RDMASHIM_CHECK(ask("rdma_query_route", RDMA_USER_CM_CMD_QUERY_ROUTE, rdma_ucm_query{.id = id}, route));
    return route;
  }

  Result<rdma_ucm_event_resp> expect(CmEvent wanted) const {
    rdma_ucm_event_resp event{};
    Native<> read;
    const auto has_answer = [&] {
      read = ask("rdma_get_cm_event", RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{}, event);
      return read || read.error().code != EAGAIN;
    };
    if (!comes_true(has_answer))
      return fail(Error("probe_inconclusive", "the connection manager gave no event in time"));
    RDMASHIM_CHECK(read);
    if (event.event == static_cast<std::uint32_t>(wanted)) return event;
    return fail(Error("probe_inconclusive", text("the connection manager gave event {} with status {}",
                                                 event.event, static_cast<int>(event.status))));
  }

  Descriptor node_;
  Id listener_;
  Id client_;
  Id server_;
};

}  // namespace

Result<std::shared_ptr<void>> connect_iwarp(const Port& port, std::uint64_t node_guid, const ibv_qp& sender,
                                            const ibv_qp& receiver) {
  RDMASHIM_TRY(node, open_connection_manager());
  RDMASHIM_TRY(address, address_of(port));
  auto connection = std::make_shared<Connection>(std::move(node));
  RDMASHIM_TRY(listening, connection->listen(address));
  RDMASHIM_TRY(route, connection->resolve(address, listening));
  // On another device, the QP numbers would be those of another program.
  if (!leads_to(route, sender.context->device, node_guid))
    return fail(Error("no_address", "its IP address leads to another RDMA device"));
  RDMASHIM_CHECK(connection->connect(sender, receiver));
  return connection;
}

}  // namespace rdmashim
