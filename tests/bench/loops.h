/* The loops that the benchmarks measure, as a program would write them. Each handles `count` requests in
 * batches of `batch`, and returns 0 unless a call failed. */
#ifndef RDMASHIM_BENCH_LOOPS_H
#define RDMASHIM_BENCH_LOOPS_H

#include <rdmashim/rdmashim.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One QP and its CQ, as the verbs and as the shim name them. */
struct queues {
  rdmashim_device* device;
  struct ibv_qp* qp;
  struct ibv_qp_ex* qp_ex;
  rdmashim_sq sq;
  struct ibv_cq* cq;
  struct ibv_cq_ex* cq_ex;
  rdmashim_poller poller;
  struct ibv_sge data;
  uint64_t remote;
  uint32_t rkey;
};

/* What the polling loops have read, so that the compiler cannot leave it out. */
extern uint64_t sum_read;

typedef int loop(const struct queues* queues, int count, int batch);

loop raw_post_send, raw_post_recv, raw_poll_cq, raw_post_batch, raw_poll_extended;
loop c_post_send, c_post_recv, c_poll_cq, c_post_batch, c_poll_extended;

#ifdef __cplusplus
}
#endif
#endif
