// What the headers have only as inline calls or macros, as exported functions.
#include <rdmashim/ffi.h>
#include <rdmashim/version.h>

uint32_t rdmashim_version() { return RDMASHIM_VERSION_NUMBER; }

rdmashim_status rdmashim_ffi_post_send(const rdmashim_sq* sq, ibv_send_wr* chain, ibv_send_wr** bad) {
  return rdmashim_post_send(*sq, chain, bad);
}

rdmashim_status rdmashim_ffi_post_recv(rdmashim_device* device, ibv_qp* qp, ibv_recv_wr* chain,
                                       ibv_recv_wr** bad) {
  return rdmashim_post_recv(device, qp, chain, bad);
}

rdmashim_status rdmashim_ffi_post_srq_recv(rdmashim_device* device, ibv_srq* srq, ibv_recv_wr* chain,
                                           ibv_recv_wr** bad) {
  return rdmashim_post_srq_recv(device, srq, chain, bad);
}

rdmashim_status rdmashim_ffi_poll_cq(rdmashim_device* device, ibv_cq* cq, int capacity, ibv_wc* completions,
                                     int* count) {
  return rdmashim_poll_cq(device, cq, capacity, completions, count);
}
