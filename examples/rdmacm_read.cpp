// Connects through librdmacm, which is the only way on iWARP, adopts its context, and reads the peer's
// memory. Both ends are in this process.
//
// usage: example_rdmacm_read ADDRESS    an IP address of this host, on an interface with an RDMA device
#include <rdma/rdma_cma.h>

#include <iostream>
#include <numeric>
#include <rdmashim/rdmashim.hpp>
#include <system_error>
#include <vector>

#include "example.h"

namespace {

constexpr int kWaitMs = 5000;

// librdmacm's own convention is -1 and errno.
void must(bool worked, const char* call) {
  if (!worked) throw std::system_error(errno, std::generic_category(), call);
}

using Channel = std::unique_ptr<rdma_event_channel, decltype(&rdma_destroy_event_channel)>;
using Id = std::unique_ptr<rdma_cm_id, decltype(&rdma_destroy_id)>;

Id create_id(const Channel& channel) {
  rdma_cm_id* id = nullptr;
  must(rdma_create_id(channel.get(), &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
  return {id, rdma_destroy_id};
}

rdma_cm_id* await(const Channel& channel, rdma_cm_event_type wanted) {
  rdma_cm_event* event = nullptr;
  must(rdma_get_cm_event(channel.get(), &event) == 0, "rdma_get_cm_event");
  const rdma_cm_event seen = *event;
  rdma_ack_cm_event(event);
  if (seen.event != wanted) throw std::runtime_error(rdma_event_str(seen.event));
  return seen.id;
}

// The shim creates the QP, and librdmacm takes it from there as if it were its own.
rdmashim::Qp attach_qp(rdma_cm_id* id, const rdmashim::Pd& pd, const rdmashim::Cq& cq) {
  ibv_qp_init_attr_ex request{};
  request.send_cq = request.recv_cq = cq.get();
  request.cap = {1, 1, 1, 1, 0};
  request.qp_type = IBV_QPT_RC;
  request.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ;
  auto qp = pd.create_qp(request).value();

  ibv_qp_attr attr{};
  attr.qp_state = IBV_QPS_INIT;
  int mask = 0;
  must(rdma_init_qp_attr(id, &attr, &mask) == 0, "rdma_init_qp_attr");
  qp.modify(attr, mask).value();
  id->qp = qp.get();
  return qp;
}

bool transfer(const char* address) {
  rdma_addrinfo hints{};
  hints.ai_flags = RAI_PASSIVE | RAI_NOROUTE;
  hints.ai_port_space = RDMA_PS_TCP;
  rdma_addrinfo* found = nullptr;
  if (rdma_getaddrinfo(address, "0", &hints, &found) != 0) throw std::runtime_error("no such address");
  const std::unique_ptr<rdma_addrinfo, decltype(&rdma_freeaddrinfo)> local(found, rdma_freeaddrinfo);

  const Channel channel(rdma_create_event_channel(), rdma_destroy_event_channel);
  must(channel != nullptr, "rdma_create_event_channel");
  const Id listener = create_id(channel);
  must(rdma_bind_addr(listener.get(), local->ai_src_addr) == 0, "rdma_bind_addr");
  must(rdma_listen(listener.get(), 1) == 0, "rdma_listen");
  const Id client = create_id(channel);
  must(rdma_resolve_addr(client.get(), local->ai_src_addr, rdma_get_local_addr(listener.get()), kWaitMs) == 0,
       "rdma_resolve_addr");
  await(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
  must(rdma_resolve_route(client.get(), kWaitMs) == 0, "rdma_resolve_route");
  await(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);

  std::vector<std::uint8_t> served(8192);
  std::vector<std::uint8_t> fetched(served.size());
  std::iota(served.begin(), served.end(), 1);
  const auto device = rdmashim::Device::adopt(client->verbs).value();
  const auto pd = device.alloc_pd().value();
  const auto theirs = pd.reg_mr(served.data(), served.size(), IBV_ACCESS_REMOTE_READ).value();
  // On iWARP the data of a read arrives as a write.
  const auto ours =
      pd.reg_mr(fetched.data(), fetched.size(), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE).value();
  const auto cq = device.create_cq(2).value();

  rdma_conn_param parameters{};
  parameters.responder_resources = parameters.initiator_depth = 1;
  parameters.retry_count = 7;
  const auto reader = attach_qp(client.get(), pd, cq);
  must(rdma_connect(client.get(), &parameters) == 0, "rdma_connect");
  const Id server(await(channel, RDMA_CM_EVENT_CONNECT_REQUEST), rdma_destroy_id);
  const auto holder = attach_qp(server.get(), pd, cq);
  must(rdma_accept(server.get(), &parameters) == 0, "rdma_accept");
  await(channel, RDMA_CM_EVENT_ESTABLISHED);
  await(channel, RDMA_CM_EVENT_ESTABLISHED);

  auto batch = reader.batch();
  batch.add(0)
      .read(theirs.remote(served.data()))
      .sge(ours.sge(fetched.data(), static_cast<std::uint32_t>(fetched.size())));
  batch.post().value();
  while (cq.poll(1, [&](rdmashim::Completion done) {
             done.check(reader.get(), IBV_WR_RDMA_READ).value();
           }).value() == 0) {
  }
  must(rdma_disconnect(client.get()) == 0, "rdma_disconnect");
  if (served != fetched) return false;
  std::cout << fetched.size() << " bytes read on " << device.name() << ", all verified" << std::endl;
  print_fallbacks(device.get());
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: example_rdmacm_read ADDRESS\n";
    return 2;
  }
  try {
    if (transfer(argv[1])) return 0;
    std::cerr << "the data is wrong\n";
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  return 1;
}
