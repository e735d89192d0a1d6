#include "tests/bench/scale_calls.hpp"

#include <sched.h>
#include <sys/mman.h>

#include "tests/bench/measure.hpp"

namespace rdmashim::bench {
namespace {

constexpr unsigned kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

char* guarded_page() {
  void* pages = mmap(nullptr, 2 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(pages != MAP_FAILED && mprotect(pages, kPage, PROT_READ | PROT_WRITE) == 0, "mapping");
  return static_cast<char*>(pages);
}

bool ok(rdmashim_status status) { return status == RDMASHIM_OK; }

bool reset(const Site& site) {
  ibv_qp_attr attr{.qp_state = IBV_QPS_RESET};
  return ibv_modify_qp(site.spare.get(), &attr, IBV_QP_STATE) == 0;
}

// What a program does for itself: it looks at each device's port, and keeps one that is active.
bool open_best_with_verbs(Site&) {
  ibv_device** list = ibv_get_device_list(nullptr);
  int active = 0;
  for (ibv_device** device = list; *device != nullptr; ++device) {
    ibv_context* context = ibv_open_device(*device);
    ibv_port_attr port{};
    active += context != nullptr && ibv_query_port(context, 1, &port) == 0 && port.state == IBV_PORT_ACTIVE &&
                      ibv_close_device(context) == 0
                  ? 1
                  : 0;
  }
  ibv_free_device_list(list);
  return active > 0;
}

bool open_named_with_verbs(Site& site) {
  ibv_device** list = ibv_get_device_list(nullptr);
  ibv_device** device = list;
  while (std::string_view((*device)->name) != site.context->device->name) ++device;
  ibv_context* context = ibv_open_device(*device);
  ibv_free_device_list(list);
  return context != nullptr && ibv_close_device(context) == 0;
}

bool open_with_c(const char* name) {
  rdmashim_device* device = nullptr;
  return ok(rdmashim_open(name, nullptr, &device)) && (rdmashim_close(device), true);
}

// As rc_pingpong does it, with a GID index that it has been told.
bool connect_with_verbs(Site& site) {
  // The same as the library's: raising it on a QP that has had one corrupts the memory of some kernels.
  constexpr std::uint8_t kDepth = rdmashim_connect_options(RDMASHIM_CONNECT_DEFAULTS).max_rd_atomic;
  ibv_qp* qp = site.spare.get();
  ibv_port_attr port{};
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT,
                   .dest_qp_num = qp->qp_num,
                   .ah_attr = site.address,
                   .max_rd_atomic = kDepth,
                   .max_dest_rd_atomic = kDepth,
                   .port_num = 1};
  const auto to = [&](ibv_qp_state state, int mask) {
    return attr.qp_state = state, ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0;
  };
  if (ibv_query_port(site.context, 1, &port) != 0 ||
      ibv_query_gid(site.context, 1, attr.ah_attr.grh.sgid_index, &attr.ah_attr.grh.dgid) != 0)
    return false;
  attr.path_mtu = port.active_mtu;
  return to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) &&
         to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) &&
         to(IBV_QPS_RTS,
            IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC) &&
         reset(site);
}

bool connect_with_c(Site& site) {
  rdmashim_device* device = site.device.get();
  rdmashim_endpoint own{};
  return ok(rdmashim_prepare_qp(device, site.spare.get(), nullptr, nullptr, &own)) &&
         ok(rdmashim_connect_qp(device, site.spare.get(), &own, &own, sizeof own, nullptr)) && reset(site);
}

template <class Post, class Poll>
bool write_and_poll(const Site& site, Post post, Poll poll) {
  ibv_sge data = site.mr.sge(site.page, 8);
  ibv_send_wr request{.sg_list = &data,
                      .num_sge = 1,
                      .opcode = IBV_WR_RDMA_WRITE,
                      .send_flags = IBV_SEND_SIGNALED,
                      .wr = {.rdma = {data.addr + 8, site.mr->rkey}}};
  ibv_send_wr* bad = nullptr;
  ibv_wc completion{};
  if (!post(&request, &bad)) return false;
  while (poll(&completion) == 0) sched_yield();
  return completion.status == IBV_WC_SUCCESS;
}

void* unmapped(const Site&) { return reinterpret_cast<void*>(kPage); }
void* guard(const Site& site) { return site.page + kPage; }

template <auto kAddress>
bool refused_by_verbs(Site& site) {
  return ibv_reg_mr(site.pd.get(), kAddress(site), kPage, kAccess) == nullptr;
}

template <auto kAddress>
bool refused_by_c(Site& site) {
  ibv_mr* mr = nullptr;
  return !ok(rdmashim_reg_mr(site.device.get(), site.pd.get(), kAddress(site), kPage, kAccess, &mr));
}

template <auto kAddress>
bool refused_by_cxx(Site& site) {
  return !site.pd.reg_mr(kAddress(site), kPage, kAccess);
}

thread_local ibv_recv_wr receive;
thread_local ibv_recv_wr* refused;

// clang-format off
constexpr Call kCalls[] = {
  {"open_named", open_named_with_verbs,
   [](Site& site) { return open_with_c(site.context->device->name); },
   [](Site& site) { return Device::open(site.context->device->name).has_value(); }},
  {"open_best", open_best_with_verbs,
   [](Site&) { return open_with_c(nullptr); },
   [](Site&) { return Device::open().has_value(); }},
  {"register",
   [](Site& site) {
     ibv_mr* mr = ibv_reg_mr(site.pd.get(), site.page, kPage, kAccess);
     return mr != nullptr && ibv_dereg_mr(mr) == 0; },
   [](Site& site) {
     ibv_mr* mr = nullptr;
     return ok(rdmashim_reg_mr(site.device.get(), site.pd.get(), site.page, kPage, kAccess, &mr)) &&
            ok(rdmashim_dereg_mr(site.device.get(), mr)); },
   [](Site& site) { return site.pd.reg_mr(site.page, kPage, kAccess).has_value(); }},
  {"create_qp",
   [](Site& site) {
     ibv_qp_init_attr_ex attr = site.request();
     ibv_qp* qp = ibv_create_qp_ex(site.context, &attr);
     return qp != nullptr && ibv_destroy_qp(qp) == 0; },
   [](Site& site) {
     ibv_qp_init_attr_ex attr = site.request();
     ibv_qp* qp = nullptr;
     rdmashim_sq sq;
     return ok(rdmashim_create_qp_ex(site.device.get(), &attr, &qp, &sq)) &&
            ok(rdmashim_destroy_qp(site.device.get(), qp)); },
   [](Site& site) { return site.pd.create_qp(site.request()).has_value(); }},
  {"create_ah",
   [](Site& site) {
     ibv_ah* ah = ibv_create_ah(site.pd.get(), &site.address);
     return ah != nullptr && ibv_destroy_ah(ah) == 0; },
   [](Site& site) {
     ibv_ah* ah = nullptr;
     return ok(rdmashim_create_ah(site.device.get(), site.pd.get(), &site.address, &ah)) &&
            ok(rdmashim_destroy_ah(site.device.get(), ah)); },
   [](Site& site) { return site.pd.create_ah(site.address).has_value(); }},
  {"connect", connect_with_verbs, connect_with_c,
   [](Site& site) { return site.spare.connect(site.spare.prepare().value()) && reset(site); }},
  {"write",
   [](Site& site) {
     return write_and_poll(site, [&](auto... wr) { return ibv_post_send(site.connected.get(), wr...) == 0; },
                           [&](ibv_wc* wc) { return ibv_poll_cq(site.cq.get(), 1, wc); }); },
   [](Site& site) {
     return write_and_poll(site, [&](auto... wr) { return ok(rdmashim_post_send(site.connected.sq(), wr...)); },
                           [&, count = 0](ibv_wc* wc) mutable {
                             return ok(rdmashim_poll_cq(site.device.get(), site.cq.get(), 1, wc, &count)) ? count : -1; }); },
   [](Site& site) {
     return write_and_poll(site, [&](auto... wr) { return site.connected.post_send(wr...).has_value(); },
                           [&](ibv_wc* wc) { return site.cq.poll(wc, 1).value(); }); }},
  {"qp_to_qp_ex", [](Site& site) { return ibv_qp_to_qp_ex(site.extended) != nullptr; }},
  {"full_queue",
   [](Site& site) { return ibv_post_recv(site.full.get(), &receive, &refused) != 0; },
   [](Site& site) {
     return rdmashim_post_recv(site.device.get(), site.full.get(), &receive, &refused) == RDMASHIM_ERR_RETRY; },
   [](Site& site) { return !site.full.post_recv(&receive, &refused); }},
  {"unmapped", refused_by_verbs<unmapped>, refused_by_c<unmapped>, refused_by_cxx<unmapped>},
  {"protected", refused_by_verbs<guard>, refused_by_c<guard>, refused_by_cxx<guard>},
};
// clang-format on

}  // namespace

Site::Site(const Device& opened)
    : device(opened),
      context(opened.context()),
      page(guarded_page()),
      pd(opened.alloc_pd().value()),
      mr(pd.reg_mr(page, kPage, kAccess).value()),
      cq(opened.create_cq(16).value()),
      spare(pd.create_qp(request()).value()),
      connected(pd.create_qp(request()).value()),
      full(pd.create_qp(request()).value()) {
  for (Qp* qp : {&connected, &full}) qp->connect(qp->prepare().value()).value();
  while (ibv_post_recv(full.get(), &receive, &refused) == 0) {
  }
  ibv_qp_init_attr_ex attr = request();
  attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  attr.send_ops_flags = IBV_QP_EX_WITH_SEND;
  extended = ibv_create_qp_ex(context, &attr);
  require(extended != nullptr, "creating an extended QP");
  const rdmashim_gid own = opened.choose_port().value().gid;
  address = {.grh = {.dgid = own.gid, .sgid_index = static_cast<std::uint8_t>(own.index), .hop_limit = 1},
             .is_global = 1,
             .port_num = 1};
}

ibv_qp_init_attr_ex Site::request() const {
  return {.send_cq = cq.get(),
          .recv_cq = cq.get(),
          .cap = {4, 4, 1, 1},
          .qp_type = IBV_QPT_RC,
          .comp_mask = IBV_QP_INIT_ATTR_PD,
          .pd = pd.get()};
}

std::span<const Call> calls() { return kCalls; }

}  // namespace rdmashim::bench
