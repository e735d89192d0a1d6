// An RC QP that is connected to itself, for the loops to work on.
#pragma once

#include <array>
#include <rdmashim/rdmashim.hpp>

#include "tests/bench/loops.h"

namespace rdmashim::bench {

constexpr int kDepth = 256;
constexpr std::array kBatches{1, 16, 256};
constexpr const char* kEmulated = "qp.wr_api,cq.extended";

struct Connected : queues {
  // On rxe, only forbidding the emulation gives the provider's own batches.
  explicit Connected(const char* without = nullptr)
      : opened(
            Device::open(nullptr, {.forbid = without == nullptr ? "wr_api.emulate" : "", .without = without})
                .value()),
        pd(opened.alloc_pd().value()),
        mr(pd.reg_mr(words.data(), sizeof words, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE).value()),
        completions(opened.create_cq(2 * kDepth).value()),
        pair(pd.create_qp({.send_cq = completions.get(),
                           .recv_cq = completions.get(),
                           .cap = {kDepth, 1, 1, 1},
                           .qp_type = IBV_QPT_RC,
                           .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE})
                 .value()) {
    pair.connect(pair.prepare().value()).value();
    const Remote target = mr.remote(&words[1]);
    const bool native = without == nullptr;
    static_cast<queues&>(*this) = {
        .device = opened.get(),
        .qp = pair.get(),
        .qp_ex = native ? ibv_qp_to_qp_ex(pair.get()) : nullptr,
        .sq = pair.sq(),
        .cq = completions.get(),
        .cq_ex = native ? reinterpret_cast<ibv_cq_ex*>(completions.get()) : nullptr,
        .poller = completions.poller(),
        .data = mr.sge(words.data(), sizeof words[0]),
        .remote = target.address,
        .rkey = target.rkey};
  }

  std::array<std::uint64_t, 2> words{};
  Device opened;
  Pd pd;
  Mr mr;
  Cq completions;
  Qp pair;
};

}  // namespace rdmashim::bench
