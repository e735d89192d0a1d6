// What every call promises: null arguments, callers with other headers, waits, and the C++ owners.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <rdmashim/rdmashim.hpp>
#include <thread>

#include "tests/shim/rig.hpp"

namespace rdmashim::fake {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

// Calls it once for each pointer among the first `required` arguments, with that one null.
template <class... Parameters, class... Arguments>
void expect_null_refused(std::size_t required, rdmashim_status (*call)(Parameters...),
                         Arguments... arguments) {
  for (std::size_t victim = 0; victim < required; ++victim) {
    std::tuple<Parameters...> given{static_cast<Parameters>(arguments)...};
    std::size_t index = 0;
    bool nulled = false;
    const auto null = [&]<class T>(T& value) {
      if constexpr (std::is_pointer_v<T>) {
        if (index == victim && value != nullptr) nulled = (value = nullptr, true);
      }
      ++index;
    };
    std::apply([&](auto&... value) { (null(value), ...); }, given);
    if (!nulled) continue;
    EXPECT_FAILS(std::apply(call, given), "bad_argument", "", "NULL") << "argument " << victim;
  }
}

TEST(Arguments, ANullPointerIsRefusedAndNeverFollowed) {
  Rig rig(on(drivers::mlx5_roce()));
  rdmashim_device* device = rig.device;
  ibv_qp* qp = rig.qp().qp;
  ibv_mr* mr = rig.mr();
  ibv_qp_init_attr_ex request = rig.request();
  const rdmashim_region region{.pd = rig.pd};
  // No call gets far enough to look at these.
  alignas(64) char spare[1024]{};
  void* any = spare;
  expect_null_refused(3, rdmashim_adopt, any, nullptr, any);
  expect_null_refused(3, rdmashim_open, nullptr, nullptr, any);
  expect_null_refused(3, rdmashim_list_devices, nullptr, 0, any);
  expect_null_refused(3, rdmashim_get_feature, device, "mr.odp", any);
  expect_null_refused(2, rdmashim_query_device_ex, device, any, nullptr);
  expect_null_refused(3, rdmashim_query_port, device, 1, any);
  expect_null_refused(5, rdmashim_query_gids, device, 1, nullptr, 0, any);
  expect_null_refused(2, rdmashim_alloc_pd, device, any);
  expect_null_refused(2, rdmashim_dealloc_pd, device, rig.pd);
  expect_null_refused(6, rdmashim_reg_mr, device, rig.pd, nullptr, 1, 0, any);
  expect_null_refused(4, rdmashim_rereg_mr, device, &mr, 0, &region);
  expect_null_refused(7, rdmashim_reg_chunks, device, rig.pd, any, 1, 0, 0, any);
  expect_null_refused(2, rdmashim_dereg_chunks, device, any);
  expect_null_refused(2, rdmashim_get_registrable, device, any);
  expect_null_refused(4, rdmashim_bind_mw, device, qp, any, any);
  expect_null_refused(6, rdmashim_create_cq, device, 1, nullptr, nullptr, 0, any);
  expect_null_refused(4, rdmashim_create_cq_ex, device, any, any, any);
  expect_null_refused(2, rdmashim_resize_cq, device, rig.cq, 1);
  expect_null_refused(3, rdmashim_create_qp_ex, device, &request, any, nullptr);
  expect_null_refused(4, rdmashim_create_qp, device, rig.pd, any, any, nullptr);
  expect_null_refused(3, rdmashim_adopt_qp, device, qp, any);
  expect_null_refused(3, rdmashim_modify_qp, device, qp, any, 0);
  expect_null_refused(3, rdmashim_query_qp, device, qp, any, 0, nullptr);
  expect_null_refused(3, rdmashim_set_ece, device, qp, any);
  expect_null_refused(3, rdmashim_attach_mcast, device, qp, any, 0);
  expect_null_refused(4, rdmashim_create_srq, device, rig.pd, any, any);
  expect_null_refused(4, rdmashim_create_ah, device, rig.pd, any, any);
  expect_null_refused(3, rdmashim_choose_port, device, nullptr, any);
  expect_null_refused(5, rdmashim_prepare_qp, device, qp, nullptr, nullptr, any);
  expect_null_refused(4, rdmashim_connect_qp, device, qp, any, any, 64, nullptr);
  expect_null_refused(4, rdmashim_get_cq_event, device, any, 0, any);
  expect_null_refused(3, rdmashim_get_async_event, device, 0, any);
  expect_null_refused(2, rdmashim_check_event, device, any);
  EXPECT_EQ(rdmashim_context(nullptr), nullptr);
  EXPECT_EQ(rdmashim_find_chunk(nullptr, any), nullptr);
}

// The bytes that a caller with other headers would pass.
template <class T>
struct Bytes {
  explicit Bytes(std::size_t count, const T& from = {}, unsigned char rest = 0) : data(count, rest) {
    std::memcpy(data.data(), &from, std::min(count, sizeof from));
  }
  T* get() { return reinterpret_cast<T*>(data.data()); }
  std::size_t size() const { return data.size(); }

  std::vector<unsigned char> data;
};

TEST(OtherHeaders, AnOutputIsFilledToTheCallersSizeAndNoFurther) {
  Rig rig(on(drivers::mlx5_roce()));
  const Queue queue = rig.qp();
  const std::pair<std::size_t, std::function<rdmashim_status(void*, std::size_t)>> calls[] = {
      {sizeof(ibv_device_attr_ex),
       [&](void* out, std::size_t size) {
         return rdmashim_query_device_ex_sized(rig.device, static_cast<ibv_device_attr_ex*>(out), size,
                                               nullptr);
       }},
      {sizeof(ibv_port_attr),
       [&](void* out, std::size_t size) {
         return rdmashim_query_port_sized(rig.device, 1, static_cast<ibv_port_attr*>(out), size);
       }},
      {sizeof(ibv_qp_attr),
       [&](void* out, std::size_t size) {
         return rdmashim_query_qp_sized(rig.device, queue.qp, static_cast<ibv_qp_attr*>(out), size, 1,
                                        nullptr);
       }},
      {sizeof(rdmashim_feature),
       [&](void* out, std::size_t size) {
         return rdmashim_get_feature_sized(rig.device, "qp.rc", static_cast<rdmashim_feature*>(out), size);
       }},
      {sizeof(rdmashim_registrable),
       [&](void* out, std::size_t size) {
         return rdmashim_get_registrable_sized(rig.device, static_cast<rdmashim_registrable*>(out), size);
       }},
      {sizeof(rdmashim_port), [&](void* out, std::size_t size) {
         return rdmashim_choose_port_sized(rig.device, nullptr, 0, static_cast<rdmashim_port*>(out), size);
       }}};
  for (const auto& [ours, call] : calls) {
    for (const std::size_t size : {ours - 8, ours + 64}) {
      // A byte of a pointer can be either filler by chance, but not both.
      std::vector<unsigned char> one(ours + 128, 0xee);
      std::vector<unsigned char> other(ours + 128, 0x11);
      ASSERT_OK(call(one.data(), size));
      ASSERT_OK(call(other.data(), size));
      for (std::size_t i = 0; i < one.size(); ++i)
        EXPECT_EQ(one[i] == 0xee && other[i] == 0x11, i >= size) << i << " of " << size;
    }
  }
}

TEST(OtherHeaders, ArraysAreFilledAtTheCallersStride) {
  Rig rig(on(drivers::rxe()), {.without = "cq.extended,mr.relaxed_ordering"});
  struct Longer : rdmashim_gid {
    std::uint64_t newer = 1;
  } gids[3];
  std::size_t count = 0;
  ASSERT_OK(rdmashim_query_gids_sized(rig.device, 1, gids, sizeof gids[0], 3, &count));
  ASSERT_EQ(count, 2);
  EXPECT_EQ(gids[1].index, 1);
  EXPECT_THAT((std::array{gids[0].newer, gids[1].newer, gids[2].newer}), ElementsAre(0, 0, 1));

  ASSERT_OK(rig.try_cq({.cqe = 4}));
  ASSERT_OK(rig.try_mr(rig.memory.data(), 64, IBV_ACCESS_RELAXED_ORDERING));
  const char* ids[8]{};  // only the first field of each
  count =
      rdmashim_fallbacks_taken_sized(rig.device, reinterpret_cast<rdmashim_fallback*>(ids), sizeof ids[0], 8);
  ASSERT_GE(count, 2);
  EXPECT_STREQ(ids[count - 1], "relaxed_ordering.drop");
  EXPECT_EQ(ids[count], nullptr);
}

TEST(OtherHeaders, ARegionFieldThatThisReleaseLacksIsRefused) {
  Rig rig(on(drivers::mlx5_roce()));
  ibv_mr* mr = rig.mr();
  Bytes<rdmashim_region> region(sizeof(rdmashim_region) + 8, {.pd = rig.pd}, 1);
  EXPECT_FAILS(rdmashim_rereg_mr_sized(rig.device, &mr, 0, region.get(), region.size()), "bad_argument", "",
               "upgrade");
  EXPECT_TRUE(rdmashim_error_is(rdmashim_last_error(), RDMASHIM_REASON_BAD_ARGUMENT));
}

#define RELEASED(name) reinterpret_cast<decltype(&(name))>(dlvsym(RTLD_DEFAULT, #name, "RDMASHIM_0.1"))

TEST(OtherHeaders, TheUnsizedSymbolsOfTheFirstReleaseStillWork) {
  Rig rig(on(drivers::mlx5_roce()), {.without = "cq.extended"});
  rdmashim_gid old_gids[2]{}, gids[2]{};
  std::size_t count = 0;
  ASSERT_OK(RELEASED(rdmashim_query_gids)(rig.device, 1, old_gids, 2, &count));
  ASSERT_OK(rdmashim_query_gids(rig.device, 1, gids, 2, &count));
  EXPECT_EQ(old_gids[1].index, gids[1].index);
  EXPECT_STREQ(old_gids[1].netdev, gids[1].netdev);
  rdmashim_registrable most{};
  ASSERT_OK(RELEASED(rdmashim_get_registrable)(rig.device, &most));
  EXPECT_NE(most.bound_by, nullptr);
  ASSERT_OK(rig.try_cq({.cqe = 4}));
  rdmashim_fallback taken{};
  EXPECT_GE(RELEASED(rdmashim_fallbacks_taken)(rig.device, &taken, 1), 1);
  EXPECT_GE(taken.count, 1);
  ibv_mr* mr = rig.mr();
  const rdmashim_region region{rig.pd, rig.memory.data(), rig.memory.size()};
  EXPECT_OK(RELEASED(rdmashim_rereg_mr)(rig.device, &mr, IBV_REREG_MR_CHANGE_ACCESS, &region));
}

TEST(ExportedDataPath, PostsReceivesToAQpAndAnSrq) {
  Rig rig(on(drivers::rxe()));
  ibv_srq_attr size{1, 1};
  ibv_srq* srq = nullptr;
  ASSERT_OK(rig.try_srq(&size, &srq));
  ibv_qp* qp = rig.pair().receiver.qp;
  const int before = rig.host.posted();
  ibv_recv_wr request{}, *bad = nullptr;
  EXPECT_OK(rdmashim_ffi_post_recv(rig.device, qp, &request, &bad));
  EXPECT_OK(rdmashim_ffi_post_srq_recv(rig.device, srq, &request, &bad));
  EXPECT_EQ(rig.host.posted(), before + 2);
}

TEST(OtherHeaders, LargerAndSmallerVerbsRequestsWork) {
  Rig rig(on(drivers::rxe()));
  for (const std::size_t size :
       {offsetof(ibv_qp_init_attr_ex, create_flags), sizeof(ibv_qp_init_attr_ex) + 64}) {
    Bytes request(size, rig.request(), 0xee);
    Queue queue;
    ASSERT_OK(rdmashim_create_qp_ex_sized(rig.device, request.get(), size, &queue.qp, &queue.sq));
    rig.own(queue.qp, rdmashim_destroy_qp);
    Bytes reset(size < 100 ? offsetof(ibv_qp_attr, rate_limit) : sizeof(ibv_qp_attr) + 64, ibv_qp_attr{},
                0xee);
    EXPECT_OK(rdmashim_modify_qp_sized(rig.device, queue.qp, reset.get(), reset.size(), IBV_QP_STATE));
  }
  for (const std::size_t size :
       {offsetof(ibv_cq_init_attr_ex, parent_domain), sizeof(ibv_cq_init_attr_ex) + 64}) {
    Bytes request(size, ibv_cq_init_attr_ex{.cqe = 8}, 0xee);
    ibv_cq* cq = nullptr;
    rdmashim_poller poller{};
    ASSERT_OK(rdmashim_create_cq_ex_sized(rig.device, request.get(), size, &cq, &poller));
    EXPECT_EQ(rig.own(cq, rdmashim_destroy_cq)->cqe, 8);
  }
}

TEST(OtherHeaders, AnOptionThatThisReleaseLacksIsRefusedOnlyWhenSet) {
  const Rig rig(on(drivers::rxe()));
  rdmashim_device* device = nullptr;
  Bytes<rdmashim_options> set(sizeof(rdmashim_options) + 8, {}, 1);
  EXPECT_FAILS(rdmashim_open_sized(nullptr, set.get(), set.size(), &device), "bad_argument", "", "upgrade");
  for (const std::size_t size : {sizeof(char*), sizeof(rdmashim_options) + 8}) {
    ASSERT_OK(rdmashim_open_sized(nullptr, Bytes<rdmashim_options>(size).get(), size, &device));
    rdmashim_close(device);
  }
}

TEST(Adopting, ChangesNoSlotAndLeavesTheContextOpen) {
  Rig rig(on(drivers::rxe(), kernels::v5_10, 28));
  ibv_context* context = rdmashim_context(rig.device);
  const ibv_context_ops before = context->ops;
  {
    const auto adopted = rdmashim::Device::adopt(context, {.allow = "rate_limit.pace"}).value();
    const Cq cq = adopted.create_cq(8).value();
    EXPECT_EQ(cq->context, context);
  }
  EXPECT_EQ(std::memcmp(&before, &context->ops, sizeof before), 0);
  EXPECT_TRUE(rig.moves_data(rig.pair()));
}

TEST(Waits, ComeBackEmptyOnTimeOutAndOnANonBlockingDescriptor) {
  const Rig rig(on(drivers::rxe()));
  ibv_async_event event{};
  EXPECT_EQ(rdmashim_get_async_event(rig.device, 1, &event), RDMASHIM_EMPTY);
  fcntl(rdmashim_context(rig.device)->async_fd, F_SETFL, O_NONBLOCK);
  EXPECT_EQ(rdmashim_get_async_event(rig.device, -1, &event), RDMASHIM_EMPTY);
}

TEST(Waits, ASignalIsARetry) {
  const Rig rig(on(drivers::rxe()));
  const auto previous = std::signal(SIGUSR1, [](int) {});
  std::atomic<bool> done = false;
  std::thread waiter([&] {
    ibv_async_event event{};
    EXPECT_FAILS(rdmashim_get_async_event(rig.device, 60'000, &event), "interrupted");
    done = true;
  });
  for (; !done; usleep(1000)) pthread_kill(waiter.native_handle(), SIGUSR1);
  waiter.join();
  std::signal(SIGUSR1, previous);
}

static_assert(!std::is_copy_constructible_v<Qp> && !std::is_copy_constructible_v<rdmashim::Device> &&
              std::is_nothrow_move_constructible_v<Mr>);

TEST(Cxx, OwnersKeepTheDeviceOpenMoveDataAndFreeEverything) {
  FakeHost host(on(drivers::rxe(), kernels::v5_10, 28));
  host.activate();
  {
    auto device = std::make_optional(rdmashim::Device::open().value());
    const Pd pd = device->alloc_pd().value();
    const Cq cq = device->create_cq(8).value();
    device.reset();
    std::array<std::uint64_t, 2> words{40, 0};
    const Mr mr = pd.reg_mr(words.data(), sizeof words, kAllAccess).value();
    Qp qp = pd.create_qp({.send_cq = cq.get(),
                          .recv_cq = cq.get(),
                          .cap = {4, 4, 1, 1},
                          .qp_type = IBV_QPT_RC,
                          .send_ops_flags = kRcOperations})
                .value();
    qp.connect(qp.prepare().value()).value();
    qp.batch().add(1).write(mr.remote(&words[0])).sge(mr.sge(&words[1], 8));  // never posted
    Batch batch = qp.batch();
    batch.add(2).fetch_add(mr.remote(&words[0]), 2).sge(mr.sge(&words[1], 8));
    batch.post().value();
    std::vector<std::uint64_t> ids;
    EXPECT_EQ(cq.poll(8, [&](Completion done) { ids.push_back(done.id()); }).value(), 1);
    EXPECT_THAT(ids, ElementsAre(2));
    EXPECT_THAT(words, ElementsAre(42, 40));
  }
  EXPECT_THAT(host.leaks(), IsEmpty());
}

TEST(Cxx, AnErrorOutlivesLaterFailuresAndIsThrownOnlyByValue) {
  const Rig rig(on(drivers::rxe()));
  const auto device = rdmashim::Device::open("dev0").value();
  EXPECT_THAT(device.gids(1).value(), SizeIs(2));
  const Expected<Cq> cq = device.create_cq(32768);
  EXPECT_FALSE(device.query_port(9));
  ASSERT_FALSE(cq);
  EXPECT_EQ(cq.error().reason, "over_device_limit");
  EXPECT_EQ(cq.error().allowed, 32767);
  EXPECT_THROW(cq.value(), Error);
}

}  // namespace
}  // namespace rdmashim::fake
