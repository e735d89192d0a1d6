// Calls from several threads at once, which the thread sanitizer watches, and from cancelled ones.
#include <pthread.h>

#include <barrier>
#include <thread>

#include "tests/shim/rig.hpp"

namespace rdmashim::fake {
namespace {

constexpr int kThreads = 8;

// The threads start together, and get their number.
void in_threads(const std::function<void(int)>& work) {
  std::barrier start(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int index = 0; index < kThreads; ++index)
    threads.emplace_back([&, index] { start.arrive_and_wait(), work(index); });
}

TEST(Threads, ShareOneDeviceAndKeepTheirOwnErrors) {
  constexpr int kRounds = 20;
  Rig rig(on(drivers::rxe(), kernels::v5_10, 28));
  in_threads([&](int index) {
    const int entries = 40000 + index;
    EXPECT_EQ(error().status, RDMASHIM_OK);
    for (int round = 0; round < kRounds; ++round) {
      ibv_cq* cq = nullptr;
      EXPECT_FAILS(rdmashim_create_cq(rig.device, entries, nullptr, nullptr, 0, &cq), "over_device_limit");
      EXPECT_EQ(rig.feature("mr.odp").state, RDMASHIM_UNSUPPORTED);
      ibv_qp_init_attr_ex attr = rig.request(IBV_QPT_RC, kRcOperations);
      Queue queue;
      ASSERT_OK(rdmashim_create_qp_ex(rig.device, &attr, &queue.qp, &queue.sq));
      EXPECT_OK(rdmashim_destroy_qp(rig.device, queue.qp));
      EXPECT_EQ(error().asked, entries);
    }
  });
  rdmashim_fallback taken{};
  ASSERT_EQ(rdmashim_fallbacks_taken(rig.device, &taken, 1), 1);
  EXPECT_EQ(taken.count, kThreads * kRounds);
}

TEST(Threads, OpenCheckAndCloseDevicesOfTheirOwn) {
  FakeHost host({.devices = {{"dev0", drivers::rxe()}, {"dev1", drivers::mlx5_roce()}}});
  host.activate();
  in_threads([](int index) {
    rdmashim_device* device = nullptr;
    ASSERT_OK(rdmashim_open(index % 2 == 0 ? "dev0" : "dev1", nullptr, &device));
    const rdmashim_requirements needs{.require = "mr.odp"};
    rdmashim_assessment* assessment = nullptr;
    ASSERT_OK(rdmashim_check_device(device, &needs, &assessment));
    EXPECT_EQ(assessment->outcome, index % 2 == 0 ? RDMASHIM_UNMET : RDMASHIM_MET);
    rdmashim_free_assessment(assessment);
    rdmashim_close(device);
  });
  EXPECT_THAT(host.leaks(), testing::IsEmpty());
}

TEST(Threads, ShareEmulatedQueuesAndSeeEachCompletionOnce) {
  constexpr std::uint64_t kEach = 25;
  Rig rig(on(drivers::rxe(), kernels::v6_1, 28));
  rdmashim_poller poller{};
  ASSERT_OK(rig.try_cq({.cqe = 256}, &poller));
  ibv_qp_init_attr_ex attr = rig.request(IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_WRITE);
  attr.cap.max_send_wr = 256;
  const rdmashim_sq sq = rig.pair(attr).sender.sq;
  const ibv_mr* mr = rig.mr();
  std::array<std::atomic<int>, kThreads * kEach> seen{};
  in_threads([&](int index) {
    for (std::uint64_t round = 0; round < kEach; ++round) {
      rdmashim_wr_start(sq);
      rdmashim_wr_next(sq, index * kEach + round, IBV_SEND_SIGNALED);
      rdmashim_wr_rdma_write(sq, mr->rkey, rig.at(1024));
      rdmashim_wr_set_sge(sq, mr->lkey, rig.at(0), 8);
      EXPECT_OK(rdmashim_wr_complete(sq));
      ASSERT_OK(rdmashim_start_poll(poller));
      ++seen.at(rdmashim_wc_wr_id(poller));
      rdmashim_end_poll(poller);
    }
  });
  EXPECT_TRUE(std::ranges::all_of(seen, [](int times) { return times == 1; }));
  EXPECT_EQ(rig.taken(), "cq_extended.emulate wr_api.emulate");
}

template <int kTimeout>
void* wait_for_event(void* device) {
  static ibv_async_event event;
  rdmashim_get_async_event(static_cast<rdmashim_device*>(device), kTimeout, &event);
  return nullptr;
}

TEST(Waits, ACancelledThreadEndsAndTheDeviceStaysUsable) {
  Rig rig(on(drivers::rxe()));
  for (const auto wait : {wait_for_event<-1>, wait_for_event<60'000>}) {
    pthread_t thread{};
    ASSERT_EQ(pthread_create(&thread, nullptr, wait, rig.device), 0);
    pthread_cancel(thread);
    void* result = nullptr;
    pthread_join(thread, &result);
    EXPECT_EQ(result, PTHREAD_CANCELED);
  }
  EXPECT_TRUE(rig.moves_data(rig.pair()));
}

// Opening, probing, explaining and closing all pass cancellation points of libc.
TEST(Threads, ACancelledOneFinishesItsCallsAndLosesNothing) {
  FakeHost host(on(drivers::rxe()));
  host.activate();
  static bool finished;
  const auto work = [](void*) -> void* {
    pthread_cancel(pthread_self());
    rdmashim_device* device = nullptr;
    rdmashim_feature feature{};
    ibv_cq* cq = nullptr;
    const bool answered = rdmashim_open(nullptr, nullptr, &device) == RDMASHIM_OK &&
                          rdmashim_get_feature(device, "mr.odp", &feature) == RDMASHIM_OK &&
                          rdmashim_create_cq(device, 1 << 30, nullptr, nullptr, 0, &cq) == RDMASHIM_ERR_LIMIT;
    rdmashim_close(device);
    finished = answered;
    pthread_testcancel();
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, nullptr, work, nullptr), 0);
  void* result = nullptr;
  pthread_join(thread, &result);
  EXPECT_EQ(result, PTHREAD_CANCELED);
  EXPECT_TRUE(finished);
  EXPECT_THAT(host.leaks(), testing::IsEmpty());
}

}  // namespace
}  // namespace rdmashim::fake
