/* Two processes bounce a message over an RC connection, and check every byte. It is written against the
 * newest posting and polling calls, and runs unchanged where the provider has neither.
 *
 * usage: example_pingpong [DEVICE] */
#define _POSIX_C_SOURCE 200809L
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "example.h"

enum { kRounds = 50, kSize = 4096, kWaitMs = 10000 };
enum { kSend, kReceive };

struct end {
  rdmashim_device* device;
  struct ibv_pd* pd;
  struct ibv_mr* mr;
  struct ibv_comp_channel* channel;
  struct ibv_cq* cq;
  struct ibv_qp* qp;
  rdmashim_poller poller;
  rdmashim_sq sq;
  int completed[2];
  unsigned char buffers[2][kSize];
};

static void open_end(struct end* end, const char* name) {
  check(rdmashim_open(name, NULL, &end->device));
  check(rdmashim_alloc_pd(end->device, &end->pd));
  check(rdmashim_reg_mr(end->device, end->pd, end->buffers, sizeof end->buffers,
                        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING, &end->mr));
  check(rdmashim_create_comp_channel(end->device, &end->channel));

  const struct ibv_cq_init_attr_ex cq = {.cqe = 4, .channel = end->channel};
  check(rdmashim_create_cq_ex(end->device, &cq, &end->cq, &end->poller));

  struct ibv_qp_init_attr_ex qp = {
      .send_cq = end->cq,
      .recv_cq = end->cq,
      .cap = {.max_send_wr = 2, .max_recv_wr = 2, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = IBV_QPT_RC,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
      .pd = end->pd,
      .send_ops_flags = IBV_QP_EX_WITH_SEND};
  check(rdmashim_create_qp_ex(end->device, &qp, &end->qp, &end->sq));
}

static void close_end(struct end* end) {
  check(rdmashim_destroy_qp(end->device, end->qp));
  check(rdmashim_destroy_cq(end->device, end->cq));
  check(rdmashim_destroy_comp_channel(end->device, end->channel));
  check(rdmashim_dereg_mr(end->device, end->mr));
  check(rdmashim_dealloc_pd(end->device, end->pd));
  rdmashim_close(end->device);
}

static void post_receive(struct end* end) {
  struct ibv_sge buffer = {(uintptr_t)end->buffers[kReceive], kSize, end->mr->lkey};
  struct ibv_recv_wr request = {.wr_id = kReceive, .sg_list = &buffer, .num_sge = 1};
  struct ibv_recv_wr* bad;
  check(rdmashim_post_recv(end->device, end->qp, &request, &bad));
}

static size_t exchange(int peer, void* bytes, size_t length) {
  const ssize_t got =
      send(peer, bytes, length, MSG_NOSIGNAL) < 0 ? -1 : recv(peer, bytes, length, MSG_WAITALL);
  if (got <= 0) exit(1); /* The other end has said why. */
  return (size_t)got;
}

static void connect_end(struct end* end, int peer) {
  rdmashim_endpoint local;
  check(rdmashim_prepare_qp(end->device, end->qp, NULL, NULL, &local));
  post_receive(end);
  rdmashim_endpoint remote = local;
  const size_t length = exchange(peer, &remote, sizeof remote);
  check(rdmashim_connect_qp(end->device, end->qp, &local, &remote, length, NULL));
  char ready = 0;
  exchange(peer, &ready, 1);
}

static void await(struct end* end, int kind, int count) {
  while (end->completed[kind] < count) {
    check(rdmashim_req_notify_cq(end->device, end->cq, false));
    const rdmashim_status polled = rdmashim_start_poll(end->poller);
    if (polled == RDMASHIM_EMPTY) {
      struct ibv_cq* woken;
      check(rdmashim_get_cq_event(end->device, end->channel, kWaitMs, &woken));
      rdmashim_ack_cq_events(woken, 1);
      continue;
    }
    check(polled);
    const uint64_t id = rdmashim_wc_wr_id(end->poller);
    const enum ibv_wc_status status = rdmashim_wc_status(end->poller);
    rdmashim_end_poll(end->poller);
    check(rdmashim_check_completion(end->device, status, end->qp,
                                    id == kSend ? IBV_WR_SEND : RDMASHIM_OPCODE_RECV));
    ++end->completed[id];
  }
}

static void send_round(struct end* end, int round) {
  for (int i = 0; i < kSize; ++i) end->buffers[kSend][i] = (unsigned char)(round + i);
  rdmashim_wr_start(end->sq);
  rdmashim_wr_next(end->sq, kSend, IBV_SEND_SIGNALED);
  rdmashim_wr_send(end->sq);
  rdmashim_wr_set_sge(end->sq, end->mr->lkey, (uintptr_t)end->buffers[kSend], kSize);
  check(rdmashim_wr_complete(end->sq));
  await(end, kSend, round + 1);
}

static void receive_round(struct end* end, int round) {
  await(end, kReceive, round + 1);
  for (int i = 0; i < kSize; ++i) {
    if (end->buffers[kReceive][i] == (unsigned char)(round + i)) continue;
    fprintf(stderr, "byte %d of round %d is wrong\n", i, round);
    exit(1);
  }
  post_receive(end);
}

int main(int argc, char** argv) {
  int sockets[2];
  const pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0 ? fork() : -1;
  if (child < 0) return perror("example_pingpong"), 1;
  const bool serves = child != 0;
  close(sockets[!serves]);

  static struct end end;
  open_end(&end, argc > 1 ? argv[1] : NULL);
  connect_end(&end, sockets[serves]);
  for (int round = 0; round < kRounds; ++round) {
    if (serves) send_round(&end, round);
    receive_round(&end, round);
    if (!serves) send_round(&end, round);
  }

  int status = 0;
  if (serves && (waitpid(child, &status, 0) < 0 || status != 0)) return 1;
  if (serves) printf("%d round trips of %d bytes, all verified\n", kRounds, kSize);
  if (serves) print_fallbacks(end.device);
  close_end(&end);
  return 0;
}
