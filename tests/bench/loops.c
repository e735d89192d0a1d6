#include "tests/bench/loops.h"

uint64_t sum_read;

int raw_post_send(const struct queues* queues, int count, int batch) {
  struct ibv_qp* qp = queues->qp;
  struct ibv_send_wr request = {0}, *bad;
  for (; count > 0; count -= batch) {
    if (ibv_post_send(qp, &request, &bad)) return 1;
  }
  return 0;
}

int c_post_send(const struct queues* queues, int count, int batch) {
  const rdmashim_sq sq = queues->sq;
  struct ibv_send_wr request = {0}, *bad;
  for (; count > 0; count -= batch) {
    if (rdmashim_post_send(sq, &request, &bad)) return 1;
  }
  return 0;
}

int raw_post_recv(const struct queues* queues, int count, int batch) {
  struct ibv_qp* qp = queues->qp;
  struct ibv_recv_wr request = {0}, *bad;
  for (; count > 0; count -= batch) {
    if (ibv_post_recv(qp, &request, &bad)) return 1;
  }
  return 0;
}

int c_post_recv(const struct queues* queues, int count, int batch) {
  rdmashim_device* device = queues->device;
  struct ibv_qp* qp = queues->qp;
  struct ibv_recv_wr request = {0}, *bad;
  for (; count > 0; count -= batch) {
    if (rdmashim_post_recv(device, qp, &request, &bad)) return 1;
  }
  return 0;
}

int raw_poll_cq(const struct queues* queues, int count, int batch) {
  struct ibv_cq* cq = queues->cq;
  struct ibv_wc completion;
  for (; count > 0; count -= batch) {
    const int polled = ibv_poll_cq(cq, 1, &completion);
    if (polled < 0) return 1;
    if (polled != 0) sum_read += completion.wr_id;
  }
  return 0;
}

int c_poll_cq(const struct queues* queues, int count, int batch) {
  rdmashim_device* device = queues->device;
  struct ibv_cq* cq = queues->cq;
  struct ibv_wc completion;
  for (; count > 0; count -= batch) {
    int polled;
    if (rdmashim_poll_cq(device, cq, 1, &completion, &polled)) return 1;
    if (polled != 0) sum_read += completion.wr_id;
  }
  return 0;
}

int raw_post_batch(const struct queues* queues, int count, int batch) {
  struct ibv_qp_ex* qp = queues->qp_ex;
  for (; count > 0; count -= batch) {
    ibv_wr_start(qp);
    for (int left = batch; left != 0; --left) {
      qp->wr_id = 1;
      qp->wr_flags = IBV_SEND_SIGNALED;
      ibv_wr_rdma_write(qp, queues->rkey, queues->remote);
      ibv_wr_set_sge(qp, queues->data.lkey, queues->data.addr, queues->data.length);
    }
    if (ibv_wr_complete(qp)) return 1;
  }
  return 0;
}

int c_post_batch(const struct queues* queues, int count, int batch) {
  const rdmashim_sq sq = queues->sq;
  for (; count > 0; count -= batch) {
    rdmashim_wr_start(sq);
    for (int left = batch; left != 0; --left) {
      rdmashim_wr_next(sq, 1, IBV_SEND_SIGNALED);
      rdmashim_wr_rdma_write(sq, queues->rkey, queues->remote);
      rdmashim_wr_set_sge(sq, queues->data.lkey, queues->data.addr, queues->data.length);
    }
    if (rdmashim_wr_complete(sq)) return 1;
  }
  return 0;
}

int raw_poll_extended(const struct queues* queues, int count, int batch) {
  struct ibv_cq_ex* cq = queues->cq_ex;
  for (; count > 0; count -= batch) {
    struct ibv_poll_cq_attr attr = {0};
    int left = batch, code;
    if (ibv_start_poll(cq, &attr)) return 1;
    do {
      const uint64_t length = ibv_wc_read_byte_len(cq);
      sum_read += length + cq->wr_id + cq->status;
      code = 0;
    } while (--left != 0 && (code = ibv_next_poll(cq)) == 0);
    ibv_end_poll(cq);
    if (code) return 1;
  }
  return 0;
}

int c_poll_extended(const struct queues* queues, int count, int batch) {
  const rdmashim_poller poller = queues->poller;
  for (; count > 0; count -= batch) {
    int left = batch;
    rdmashim_status status;
    if (rdmashim_start_poll(poller)) return 1;
    do {
      const uint64_t length = rdmashim_wc_byte_len(poller);
      sum_read += length + rdmashim_wc_wr_id(poller) + rdmashim_wc_status(poller);
      status = RDMASHIM_OK;
    } while (--left != 0 && (status = rdmashim_next_poll(poller)) == RDMASHIM_OK);
    rdmashim_end_poll(poller);
    if (status) return 1;
  }
  return 0;
}
