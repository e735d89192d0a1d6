/* Asks for a rate limit on a QP. Where the stack has none, the error says who refused. Run with
 * RDMASHIM_ALLOW=rate_limit.drop, the same program goes on, and can see that it did.
 *
 * usage: example_rate_limit [DEVICE] */
#include "example.h"

int main(int argc, char** argv) {
  rdmashim_device* device;
  check(rdmashim_open(argc > 1 ? argv[1] : NULL, NULL, &device));

  rdmashim_feature feature;
  check(rdmashim_get_feature(device, "uverbs.mask.rate_limit", &feature));
  printf("uverbs.mask.rate_limit: %s (%s)\n", rdmashim_state_name(feature.state), feature.evidence);

  struct ibv_pd* pd;
  struct ibv_cq* cq;
  struct ibv_qp* qp;
  rdmashim_sq sq;
  check(rdmashim_alloc_pd(device, &pd));
  check(rdmashim_create_cq(device, 2, NULL, NULL, 0, &cq));
  struct ibv_qp_init_attr request = {
      .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  check(rdmashim_create_qp(device, pd, &request, &qp, &sq));

  /* The QP is its own peer. */
  rdmashim_endpoint self;
  check(rdmashim_prepare_qp(device, qp, NULL, NULL, &self));
  check(rdmashim_connect_qp(device, qp, &self, &self, sizeof self, NULL));

  const struct ibv_qp_attr limit = {.qp_state = IBV_QPS_RTS, .rate_limit = 100000};
  check(rdmashim_modify_qp(device, qp, &limit, IBV_QP_STATE | IBV_QP_RATE_LIMIT));
  printf("QP %u is in RTS, and the request for 100 Mbit/s went through\n", qp->qp_num);
  print_fallbacks(device);

  check(rdmashim_destroy_qp(device, qp));
  check(rdmashim_destroy_cq(device, cq));
  check(rdmashim_dealloc_pd(device, pd));
  rdmashim_close(device);
  return 0;
}
