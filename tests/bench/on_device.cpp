// The measurements that need a device: `bench_on_device emulation`, `reopen` and `control raw|shim`.
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#include "tests/bench/connected.hpp"
#include "tests/bench/measure.hpp"

namespace rdmashim::bench {
namespace {

// rxe makes completions in the background. A wait that is too short fails the poll; it cannot skew a figure.
void wait_for_completions() { usleep(RUNNING_ON_VALGRIND != 0 ? 300'000 : 60'000); }

void compare_emulation() {
  const Connected native;
  const Connected emulated(kEmulated);
  const int rounds = RUNNING_ON_VALGRIND != 0 ? 2 : 21;
  for (const int batch : kBatches) {
    const std::string size = std::to_string(batch);
    std::array<Samples, 2> posts;
    std::array<Samples, 2> polls;
    for (int turn = 0; turn < 2 * rounds; ++turn) {
      const bool raw = turn % 2 == 0;
      const queues* on = raw ? &native : &emulated;
      const std::string label = size + (raw ? " native" : " emulated");
      posts.at(turn % 2).push_back(measure(
          "post " + label, [&] { return (raw ? raw_post_batch : c_post_batch)(on, kDepth, batch) == 0; }));
      wait_for_completions();
      polls.at(turn % 2).push_back(measure("poll " + label, [&] {
        return (raw ? raw_poll_extended : c_poll_extended)(on, kDepth, batch) == 0;
      }));
    }
    std::printf("post %d %f %f\n", batch, median(posts[0]) / kDepth, median(posts[1]) / kDepth);
    std::printf("poll %d %f %f\n", batch, median(polls[0]) / kDepth, median(polls[1]) / kDepth);
  }
}

ibv_context* open_with_verbs() {
  ibv_device** list = ibv_get_device_list(nullptr);
  require(list != nullptr && *list != nullptr, "listing devices");
  ibv_context* context = ibv_open_device(*list);
  ibv_free_device_list(list);
  require(context != nullptr, "opening");
  return context;
}

void compare_reopening() {
  Samples raw;
  Samples shim;
  for (int round = 0; round < 301; ++round) {
    ibv_context* context = nullptr;
    raw.push_back(measure("ibv_open_device", [&] { return (context = open_with_verbs()) != nullptr; }));
    ibv_close_device(context);
    rdmashim_device* device = nullptr;
    shim.push_back(
        measure("rdmashim_open", [&] { return rdmashim_open(nullptr, nullptr, &device) == RDMASHIM_OK; }));
    rdmashim_close(device);
  }
  std::printf("%f %f\n", median(raw) / 1e6, median(shim) / 1e6);
}

// Shows in strace's output as a write to descriptor -1.
void mark(const char* step) { syscall(SYS_write, -1, step, std::strlen(step)); }

// `verb` is true when it has worked.
#define STEP(name, verb, call) \
  (mark(name), require(shim ? (call) == RDMASHIM_OK : static_cast<bool>(verb), name), mark("-"))

void make_control_calls(bool shim) {
  const Device opened = Device::open().value();
  rdmashim_device* device = opened.get();
  ibv_context* context = opened.context();
  // On a software device the first use of each of these is a trial, once.
  for (const char* id : {"cq.extended", "qp.wr_api", "mr.odp"}) opened.feature(id).value();
  alignas(4096) static char page[4096];
  ibv_device_attr_ex limits;
  ibv_port_attr port;
  ibv_pd* pd = nullptr;
  ibv_mr* mr = nullptr;
  ibv_comp_channel* channel = nullptr;
  ibv_cq* cq = nullptr;
  ibv_cq* extended = nullptr;
  ibv_srq* srq = nullptr;
  ibv_qp* qp = nullptr;
  ibv_ah* ah = nullptr;
  rdmashim_poller poller;
  rdmashim_sq sq;
  const rdmashim_gid own = opened.choose_port().value().gid;
  ibv_ah_attr address{
      .grh = {.dgid = own.gid, .sgid_index = static_cast<std::uint8_t>(own.index), .hop_limit = 1},
      .is_global = 1,
      .port_num = 1};
  ibv_cq_init_attr_ex cq_attr{.cqe = 16};
  ibv_srq_init_attr srq_attr{.attr = {4, 1}};
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .port_num = 1};
  ibv_qp_init_attr created;
  const int to_init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;

  STEP("query_device_ex", !ibv_query_device_ex(context, nullptr, &limits),
       rdmashim_query_device_ex(device, &limits, nullptr));
  STEP("query_port", !ibv_query_port(context, 1, &port), rdmashim_query_port(device, 1, &port));
  STEP("alloc_pd", pd = ibv_alloc_pd(context), rdmashim_alloc_pd(device, &pd));
  STEP("reg_mr", mr = ibv_reg_mr(pd, page, sizeof page, 0),
       rdmashim_reg_mr(device, pd, page, sizeof page, 0, &mr));
  STEP("create_channel", channel = ibv_create_comp_channel(context),
       rdmashim_create_comp_channel(device, &channel));
  STEP("create_cq", cq = ibv_create_cq(context, 16, nullptr, channel, 0),
       rdmashim_create_cq(device, 16, nullptr, channel, 0, &cq));
  STEP("create_cq_ex", extended = ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &cq_attr)),
       rdmashim_create_cq_ex(device, &cq_attr, &extended, &poller));
  STEP("resize_cq", !ibv_resize_cq(cq, 32), rdmashim_resize_cq(device, cq, 32));
  STEP("req_notify_cq", !ibv_req_notify_cq(cq, 0), rdmashim_req_notify_cq(device, cq, false));
  STEP("create_srq", srq = ibv_create_srq(pd, &srq_attr), rdmashim_create_srq(device, pd, &srq_attr, &srq));
  ibv_qp_init_attr_ex qp_attr{.send_cq = cq,
                              .recv_cq = cq,
                              .cap = {4, 4, 1, 1},
                              .qp_type = IBV_QPT_RC,
                              .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                              .pd = pd,
                              .send_ops_flags = IBV_QP_EX_WITH_SEND};
  STEP("create_qp_ex", qp = ibv_create_qp_ex(context, &qp_attr),
       rdmashim_create_qp_ex(device, &qp_attr, &qp, &sq));
  STEP("modify_qp", !ibv_modify_qp(qp, &attr, to_init), rdmashim_modify_qp(device, qp, &attr, to_init));
  STEP("query_qp", !ibv_query_qp(qp, &attr, to_init, &created),
       rdmashim_query_qp(device, qp, &attr, to_init, &created));
  STEP("create_ah", ah = ibv_create_ah(pd, &address), rdmashim_create_ah(device, pd, &address, &ah));
  STEP("destroy_ah", !ibv_destroy_ah(ah), rdmashim_destroy_ah(device, ah));
  STEP("destroy_qp", !ibv_destroy_qp(qp), rdmashim_destroy_qp(device, qp));
  STEP("destroy_srq", !ibv_destroy_srq(srq), rdmashim_destroy_srq(device, srq));
  STEP("destroy_cq_ex", !ibv_destroy_cq(extended), rdmashim_destroy_cq(device, extended));
  STEP("destroy_cq", !ibv_destroy_cq(cq), rdmashim_destroy_cq(device, cq));
  STEP("destroy_channel", !ibv_destroy_comp_channel(channel), rdmashim_destroy_comp_channel(device, channel));
  STEP("dereg_mr", !ibv_dereg_mr(mr), rdmashim_dereg_mr(device, mr));
  STEP("dealloc_pd", !ibv_dealloc_pd(pd), rdmashim_dealloc_pd(device, pd));
}

}  // namespace
}  // namespace rdmashim::bench

int main(int argc, char** argv) try {
  using namespace rdmashim::bench;
  const std::string_view what = argc > 1 ? argv[1] : "";
  if (what == "emulation") {
    compare_emulation();
  } else if (what == "reopen") {
    compare_reopening();
  } else {
    require(what == "control" && argc == 3, "reading the arguments");
    make_control_calls(std::string_view(argv[2]) == "shim");
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
