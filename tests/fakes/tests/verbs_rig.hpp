// A few objects on a fake host, made with plain verbs, for the tests of the fakes themselves.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <vector>

#include "tests/fakes/fake_host.hpp"

namespace rdmashim::fake {

class VerbsRig {
 public:
  static constexpr int kAllAccess =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  static constexpr int kToInit = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  static constexpr int kToRtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  static constexpr int kToRts = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

  VerbsRig(const Kernel& kernel, const Driver& driver, Library library = {})
      : host({.kernel = kernel, .library = library, .devices = {{"dev0", driver}}}) {
    host.activate();
    ibv_device** list = ibv_get_device_list(nullptr);
    context = ibv_open_device(list[0]);
    ibv_free_device_list(list);
    pd = ibv_alloc_pd(context);
    cq = ibv_create_cq(context, 16, nullptr, nullptr, 0);
    mr = ibv_reg_mr(pd, memory.data(), sizeof memory, kAllAccess);
  }

  ~VerbsRig() {
    host.clear_faults();
    for (ibv_qp* qp : qps_) ibv_destroy_qp(qp);
    ibv_dereg_mr(mr);
    ibv_destroy_cq(cq);
    ibv_dealloc_pd(pd);
    ibv_close_device(context);
  }

  // Null, with errno set, if the device refuses.
  ibv_qp* qp(ibv_qp_type type = IBV_QPT_RC, ibv_qp_cap cap = {2, 2, 1, 1, 0}, std::uint64_t send_ops = 0) {
    ibv_qp_init_attr_ex init{.send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = type, .sq_sig_all = 1};
    init.comp_mask = IBV_QP_INIT_ATTR_PD | (send_ops != 0 ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0);
    init.pd = pd;
    init.send_ops_flags = send_ops;
    ibv_qp* made = ibv_create_qp_ex(context, &init);
    if (made != nullptr) qps_.push_back(made);
    return made;
  }

  // Values for every transition of an RC QP that talks to itself.
  static ibv_qp_attr attributes(const ibv_qp* qp, ibv_qp_state state) {
    ibv_qp_attr attr{.qp_state = state,
                     .path_mtu = IBV_MTU_1024,
                     .dest_qp_num = qp->qp_num,
                     .qp_access_flags = kAllAccess,
                     .ah_attr = {.is_global = 1, .port_num = 1},
                     .port_num = 1,
                     .timeout = 14};
    ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid);
    return attr;
  }

  static int modify(ibv_qp* qp, ibv_qp_attr attr, int mask) { return ibv_modify_qp(qp, &attr, mask); }

  static ibv_qp* advance(ibv_qp* qp, ibv_qp_state last = IBV_QPS_RTS) {
    constexpr std::array kMasks{0, kToInit, kToRtr, kToRts};
    for (unsigned state = IBV_QPS_INIT; state <= last; ++state) {
      const int error = modify(qp, attributes(qp, static_cast<ibv_qp_state>(state)), kMasks.at(state));
      if (error != 0) throw std::system_error(error, std::generic_category(), "ibv_modify_qp");
    }
    return qp;
  }

  static ibv_qp_attr query(ibv_qp* qp) {
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    ibv_query_qp(qp, &attr, 0, &init);
    return attr;
  }

  FakeHost host;
  std::array<std::uint64_t, 8> memory{};
  ibv_context* context;
  ibv_pd* pd;
  ibv_cq* cq;
  ibv_mr* mr;

 private:
  std::vector<ibv_qp*> qps_;
};

}  // namespace rdmashim::fake
