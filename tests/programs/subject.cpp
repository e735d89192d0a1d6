// A program written against plain libibverbs. It plays the scene that its argument names, and prints what
// each call returned, so that a run under the preload can be compared with one without.
#include <infiniband/verbs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>
#include <thread>
#include <utility>

#ifdef WITH_RDMASHIM
#include <rdmashim/rdmashim.h>
#endif

namespace {

constexpr int kUntouched = 4242;
constexpr int kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

template <class Object>
Object* must(Object* object, const char* what) {
  if (object != nullptr) return object;
  std::printf("%s: errno %d\n", what, errno);
  std::fflush(stdout);
  _exit(1);
}

void must(int code, const char* what) { must(code == 0 ? what : (errno = code, nullptr), what); }

template <class Call>
void show(const char* what, Call call) {
  errno = kUntouched;
  const auto returned = call();
  const int left = errno;
  if constexpr (std::is_pointer_v<decltype(returned)>) {
    std::printf("%s: %s, errno %d\n", what, returned != nullptr ? "object" : "null", left);
  } else {
    std::printf("%s: %d, errno %d\n", what, returned, left);
  }
}

// A QP that is its own peer.
struct Stage {
  Stage() {
    ibv_device** devices = must(ibv_get_device_list(nullptr), "list");
    context = must(ibv_open_device(must(devices[0], "device")), "open");
    ibv_free_device_list(devices);
    pd = must(ibv_alloc_pd(context), "pd");
    mr = must(ibv_reg_mr(pd, words.data(), sizeof words, kAccess), "mr");
    channel = must(ibv_create_comp_channel(context), "channel");
  }
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage() {
    if (qp != nullptr) must(ibv_destroy_qp(qp), "destroy qp");
    if (cq != nullptr) must(ibv_destroy_cq(cq), "destroy cq");
    must(ibv_destroy_comp_channel(channel), "destroy channel");
    must(ibv_dereg_mr(mr), "dereg");
    must(ibv_dealloc_pd(pd), "dealloc");
    must(ibv_close_device(context), "close");
  }

  ibv_qp_init_attr_ex request(std::uint64_t operations = 0) {
    if (cq == nullptr) cq = must(ibv_create_cq(context, 16, nullptr, channel, 0), "cq");
    const std::uint32_t fields =
        IBV_QP_INIT_ATTR_PD | (operations != 0 ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0);
    return {.send_cq = cq,
            .recv_cq = cq,
            .cap = {4, 4, 1, 1, 0},
            .qp_type = IBV_QPT_RC,
            .comp_mask = fields,
            .pd = pd,
            .send_ops_flags = operations};
  }

  void create(std::uint64_t operations = 0) {
    ibv_qp_init_attr_ex attr = request(operations);
    qp = must(ibv_create_qp_ex(context, &attr), "qp");
  }

  void connect(int more_bits = 0) {
    ibv_qp_attr attr{.qp_state = IBV_QPS_INIT,
                     .path_mtu = IBV_MTU_1024,
                     .dest_qp_num = qp->qp_num,
                     .qp_access_flags = kAccess,
                     .ah_attr = {.grh = {.sgid_index = 1, .hop_limit = 1}, .is_global = 1, .port_num = 1},
                     .max_rd_atomic = 1,
                     .max_dest_rd_atomic = 1,
                     .port_num = 1,
                     .timeout = 18};
    must(ibv_query_gid(context, 1, 1, &attr.ah_attr.grh.dgid), "gid");
    must(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
         "init");
    attr.qp_state = IBV_QPS_RTR;
    must(ibv_modify_qp(qp, &attr,
                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER | more_bits),
         "rtr");
    attr.qp_state = IBV_QPS_RTS;
    must(ibv_modify_qp(qp, &attr,
                       IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_MAX_QP_RD_ATOMIC),
         "rts");
  }

  ibv_sge word(std::size_t index) {
    return {reinterpret_cast<std::uintptr_t>(&words.at(index)), 8, mr->lkey};
  }

  ibv_wc await() const {
    ibv_wc completion{};
    while (ibv_poll_cq(cq, 1, &completion) == 0) usleep(100);
    return completion;
  }

  int post(ibv_wr_opcode opcode, int pieces = 1) {
    std::array<ibv_sge, 64> data;
    data.fill(word(0));
    ibv_send_wr send{.sg_list = data.data(),
                     .num_sge = pieces,
                     .opcode = opcode,
                     .send_flags = IBV_SEND_SIGNALED,
                     .wr = {.rdma = {word(1).addr, mr->rkey}}};
    ibv_send_wr* bad = nullptr;
    return ibv_post_send(qp, &send, &bad);
  }

  std::array<std::uint64_t, 4> words{7, 0, 0, 0};
  ibv_context* context;
  ibv_pd* pd;
  ibv_mr* mr;
  ibv_comp_channel* channel;
  ibv_cq* cq = nullptr;
  ibv_qp* qp = nullptr;
};

void healthy(Stage& stage) {
  stage.create();
  stage.connect();
  show("write", [&] { return stage.post(IBV_WR_RDMA_WRITE); });
  std::printf("status %d", stage.await().status);
  std::printf(", word %lu\n", stage.words[1]);
}

void failures(Stage& stage) {
  for (int i = 0; i < 3; ++i)
    show("huge cq", [&] { return ibv_create_cq(stage.context, (1 << 30) + i, nullptr, nullptr, 0); });
  show("remote write alone",
       [&] { return ibv_reg_mr(stage.pd, stage.words.data(), 8, unsigned{IBV_ACCESS_REMOTE_WRITE}); });
  ibv_xrcd_init_attr domain{
      .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = -1, .oflags = 0100};
  show("xrcd", [&] { return ibv_open_xrcd(stage.context, &domain); });
  show("rereg",
       [&] { return ibv_rereg_mr(stage.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kAccess); });
  stage.create();
  ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .port_num = 1};
  show("bare init", [&] { return ibv_modify_qp(stage.qp, &attr, IBV_QP_STATE | IBV_QP_PORT); });
  stage.connect();
  show("rate", [&] { return ibv_modify_qp(stage.qp, &attr, IBV_QP_RATE_LIMIT); });
  show("many pieces", [&] { return stage.post(IBV_WR_SEND, 64); });
  show("unexpected send", [&] { return stage.post(IBV_WR_SEND); });
  std::printf("status %d\n", stage.await().status);
}

// Uses the extended objects wherever a plain one may go, which is what would hand a provider an emulated one.
void extended(Stage& stage) {
  ibv_cq_init_attr_ex cq_request{
      .cqe = 16, .cq_context = &stage, .channel = stage.channel, .wc_flags = IBV_WC_EX_WITH_QP_NUM};
  ibv_cq_ex* cq = must(ibv_create_cq_ex(stage.context, &cq_request), "cq_ex");
  stage.cq = ibv_cq_ex_to_cq(cq);
  stage.create(IBV_QP_EX_WITH_RDMA_WRITE);
  ibv_qp_ex* qp = must(ibv_qp_to_qp_ex(stage.qp), "qp_ex");
  stage.qp = &qp->qp_base;
  stage.connect();
  ibv_qp_attr attr{};
  ibv_qp_init_attr created{};
  must(ibv_query_qp(stage.qp, &attr, IBV_QP_STATE, &created), "query");
  must(ibv_resize_cq(stage.cq, 100), "resize");
  std::printf("state %d, same cq %d, resized %d\n", qp->qp_base.state, created.send_cq == stage.cq,
              cq->cqe >= 100);

  ibv_recv_wr receive{};
  ibv_recv_wr* bad = nullptr;
  must(ibv_post_recv(stage.qp, &receive, &bad), "receive");
  must(ibv_req_notify_cq(stage.cq, 0), "arm");
  ibv_wr_start(qp);
  qp->wr_id = 5;
  qp->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_rdma_write(qp, stage.mr->rkey, stage.word(2).addr);
  ibv_wr_set_sge(qp, stage.mr->lkey, stage.word(0).addr, 8);
  must(ibv_wr_complete(qp), "complete");
  ibv_cq* woken = nullptr;
  void* woken_context = nullptr;
  must(ibv_get_cq_event(stage.channel, &woken, &woken_context), "event");
  ibv_ack_cq_events(woken, 1);
  ibv_poll_cq_attr polling{};
  must(ibv_start_poll(cq, &polling), "poll");
  std::printf("woken %d, id %lu, word %lu\n", woken == stage.cq && woken_context == &stage, cq->wr_id,
              stage.words[2]);
  ibv_end_poll(cq);

  must(stage.post(IBV_WR_RDMA_WRITE), "classic post");
  std::printf("status %d", stage.await().status);
  std::printf(", word %lu\n", stage.words[1]);
}

void batch(Stage& stage) {
  stage.create(IBV_QP_EX_WITH_SEND);
  ibv_qp_ex* qp = must(ibv_qp_to_qp_ex(stage.qp), "qp_ex");
  stage.connect();
  const std::array<ibv_sge, 64> data{};
  ibv_wr_start(qp);
  ibv_wr_send(qp);
  ibv_wr_set_sge_list(qp, data.size(), data.data());
  std::printf("refused %d\n", ibv_wr_complete(qp) != 0);
}

// Nothing polls, so the second batch finds room for only some of its requests.
void overflow(Stage& stage) {
  stage.create(IBV_QP_EX_WITH_RDMA_WRITE);
  ibv_qp_ex* qp = must(ibv_qp_to_qp_ex(stage.qp), "qp_ex");
  stage.connect();
  int code = 0;
  for (int round = 0; code == 0 && round < 1000; ++round) {
    ibv_wr_start(qp);
    for (int request = 0; request < 3; ++request) ibv_wr_rdma_write(qp, stage.mr->rkey, stage.word(1).addr);
    code = ibv_wr_complete(qp);
  }
  std::printf("%s\n", code == EIO ? "EIO" : "another code");
}

// librdmacm passes on bits 21 to 24 from kernels that have them.
void retired(Stage& stage) {
  stage.create();
  stage.connect(0xF << 21);
}

void spin(Stage& stage) {
  stage.create();
  stage.connect();
  ibv_recv_wr receive{};
  ibv_recv_wr* bad = nullptr;
  for (int refused = 0; refused < 1000;) refused += ibv_post_recv(stage.qp, &receive, &bad) != 0 ? 1 : 0;
}

// Nothing polls a CQ of one entry.
void overrun(Stage& stage) {
  stage.cq = must(ibv_create_cq(stage.context, 1, nullptr, nullptr, 0), "cq");
  stage.create();
  stage.connect();
  for (int request = 0; request < 4; ++request) stage.post(IBV_WR_RDMA_WRITE);
  ibv_async_event event{};
  must(ibv_get_async_event(stage.context, &event), "event");
  ibv_ack_async_event(&event);
}

// For counting instructions: each of the four hooked calls succeeds exactly this often.
void loop(Stage& stage) {
  constexpr int kRounds = 1000;
  ibv_cq_init_attr_ex cq_request{.cqe = 16};
  ibv_cq_ex* cq = must(ibv_create_cq_ex(stage.context, &cq_request), "cq_ex");
  stage.cq = ibv_cq_ex_to_cq(cq);
  stage.create(IBV_QP_EX_WITH_RDMA_WRITE);
  ibv_qp_ex* qp = must(ibv_qp_to_qp_ex(stage.qp), "qp_ex");
  stage.connect();
  for (int round = 0; round < kRounds; ++round) {
    must(stage.post(IBV_WR_RDMA_WRITE), "post");
    must(stage.await().status, "poll");
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(qp, stage.mr->rkey, stage.word(1).addr);
    must(ibv_wr_complete(qp), "complete");
    ibv_poll_cq_attr polling{};
    must(ibv_start_poll(cq, &polling), "start_poll");
    ibv_end_poll(cq);
  }
}

void capabilities(Stage& stage) {
  ibv_device_attr_ex attr{};
  ibv_device_attr plain{};
  must(ibv_query_device_ex(stage.context, nullptr, &attr), "query");
  must(ibv_query_device(stage.context, &plain), "query");
  std::printf("odp %lu, clock %d, max_qp_wr %d %d\n", attr.odp_caps.general_caps,
              attr.completion_timestamp_mask != 0, attr.orig_attr.max_qp_wr, plain.max_qp_wr);
  ibv_mr* paged = ibv_reg_mr(stage.pd, stage.words.data(), 8, kAccess | IBV_ACCESS_ON_DEMAND);
  ibv_mw* window = ibv_alloc_mw(stage.pd, IBV_MW_TYPE_1);
  ibv_qp_init_attr_ex deep = stage.request();
  deep.cap.max_send_wr = 20000;
  stage.qp = ibv_create_qp_ex(stage.context, &deep);
  std::printf("paged %d, window %d, deep %d\n", paged != nullptr, window != nullptr, stage.qp != nullptr);
  if (paged != nullptr) ibv_dereg_mr(paged);
  if (window != nullptr) ibv_dealloc_mw(window);
}

// The child has failures of its own, and none of its parent's.
void family(Stage& stage) {
  for (int i = 0; i < 2; ++i)
    show("huge cq", [&] { return ibv_create_cq(stage.context, 1 << 30, nullptr, nullptr, 0); });
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) std::exit(0);
  waitpid(child, nullptr, 0);
}

// Each thread opens and closes contexts of its own, and fails on the shared one.
void threads(Stage& shared) {
  std::array<std::jthread, 8> all;
  for (std::jthread& thread : all) {
    thread = std::jthread([&] {
      for (int round = 0; round < 3; ++round) {
        Stage own;
        own.create(IBV_QP_EX_WITH_RDMA_WRITE);
        must(ibv_qp_to_qp_ex(own.qp), "qp_ex");
        own.connect();
        must(own.post(IBV_WR_RDMA_WRITE), "post");
        must(own.await().status, "poll");
        must(ibv_create_cq(shared.context, 1 << 30, nullptr, nullptr, 0) != nullptr, "huge cq");
      }
    });
  }
}

// As programs stop the thread that waits for events. The failure passes cancellation points as it is
// explained.
void cancel(Stage& stage) {
  const auto wait = [](void* context) -> void* {
    pthread_cancel(pthread_self());
    ibv_create_cq(static_cast<ibv_context*>(context), 1 << 30, nullptr, nullptr, 0);
    ibv_async_event event;
    ibv_get_async_event(static_cast<ibv_context*>(context), &event);
    return nullptr;
  };
  pthread_t thread{};
  must(pthread_create(&thread, nullptr, wait, stage.context), "thread");
  void* result = nullptr;
  pthread_join(thread, &result);
  std::printf("cancelled %d\n", result == PTHREAD_CANCELED);
}

#ifdef WITH_RDMASHIM
void linked(Stage& stage) {
  rdmashim_device* device = nullptr;
  must(rdmashim_adopt(stage.context, nullptr, &device), "adopt");
  ibv_cq* cq = nullptr;
  rdmashim_create_cq(device, 1 << 30, nullptr, nullptr, 0, &cq);
  std::printf("%s\n", rdmashim_last_error()->reason);

  ibv_qp_init_attr_ex request = stage.request(IBV_QP_EX_WITH_SEND);
  rdmashim_sq sq{};
  must(rdmashim_create_qp_ex(device, &request, &stage.qp, &sq), "qp");
  stage.connect();
  std::array<ibv_sge, 64> data{};
  ibv_send_wr send{.sg_list = data.data(), .num_sge = 64, .opcode = IBV_WR_SEND};
  ibv_send_wr* bad = nullptr;
  rdmashim_post_send(sq, &send, &bad);
  std::printf("%s\n", rdmashim_last_error()->reason);
  must(rdmashim_destroy_qp(device, std::exchange(stage.qp, nullptr)), "destroy");
  rdmashim_close(device);
}
#endif

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string_view, void (*)(Stage&)> scenes{
      {"healthy", healthy}, {"failures", failures}, {"extended", extended},
      {"batch", batch},     {"overflow", overflow}, {"capabilities", capabilities},
      {"family", family},   {"loop", loop},         {"threads", threads},
      {"cancel", cancel},   {"spin", spin},         {"retired", retired},
      {"overrun", overrun},
#ifdef WITH_RDMASHIM
      {"linked", linked},
#endif
  };
  const auto scene = scenes.find(argc > 1 ? argv[1] : "");
  if (scene == scenes.end()) return 2;
  Stage stage;
  scene->second(stage);
  return 0;
}
