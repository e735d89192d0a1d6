// The C++ interface: lifetimes, results, and the calls that it shares with C.
#include <fcntl.h>

#include <algorithm>
#include <numeric>
#include <rdmashim/rdmashim.hpp>
#include <thread>

#include "tests/shim/rig.hpp"

namespace rdmashim::fake {
namespace {

class CxxOwners : public testing::Test {
 protected:
  CxxOwners() { host.activate(); }
  void TearDown() override { EXPECT_THAT(host.leaks(), testing::IsEmpty()); }

  v1::Device open(const rdmashim_options& options = {}) {
    return v1::Device::open(nullptr, options,
                            [this](const rdmashim_log_entry& entry) {
                              if (*entry.fallback == '\0') failures.emplace_back(entry.error->reason);
                            })
        .value();
  }
  static ibv_qp_init_attr_ex small_qp(const PlainCq& cq, ibv_qp_type type = IBV_QPT_RC) {
    return {.send_cq = cq.get(), .recv_cq = cq.get(), .cap = {1, 1, 1, 1}, .qp_type = type};
  }
  // Its RQ is full.
  static Qp full_qp(const v1::Device& device) {
    Qp qp = device.alloc_pd().value().create_qp(small_qp(device.create_cq(4).value())).value();
    qp.prepare().value();
    while (qp.receive(1, {})) {
    }
    return qp;
  }

  FakeHost host{on(drivers::mlx5_ib())};
  std::vector<std::string> failures;
  std::array<char, 64> memory{};
};

TEST_F(CxxOwners, OneTakesAnObjectThatWasMadeThroughC) {
  const v1::Device device = open();
  ibv_pd* made = nullptr;
  ASSERT_OK(rdmashim_alloc_pd(device.get(), &made));
  EXPECT_EQ(Pd({device.get(), [](rdmashim_device*) {}}, made).get(), made);
  EXPECT_EQ(host.live(Object::pd), 0);
}

TEST_F(CxxOwners, AnMrKeepsItsDeviceMemoryAndAnSrqItsDomain) {
  const v1::Device device = open();
  const Mr mr = [&] {
    const Dm bytes = device.alloc_dm({.length = 64}).value();
    bytes.write(0, "abc", 4).value();
    bytes.read(memory.data(), 0, 4).value();
    return device.alloc_pd().value().reg_dm_mr(bytes, 0, 64, IBV_ACCESS_ZERO_BASED).value();
  }();
  EXPECT_STREQ(memory.data(), "abc");
  EXPECT_EQ(host.live(Object::dm), 1);

  const Srq srq = [&] {
    const Xrcd domain =
        device.open_xrcd({IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT}).value();
    const PlainCq cq = device.create_plain_cq(4).value();
    ibv_srq_init_attr_ex request{
        .attr = {4, 1, 0},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .xrcd = domain.get(),
        .cq = cq.get()};
    return device.alloc_pd().value().create_srq_ex(request).value();
  }();
  EXPECT_EQ(srq.number().value(), srq->handle);
  EXPECT_EQ(host.live(Object::xrcd), 1);
  EXPECT_THAT(failures, testing::IsEmpty());
}

TEST_F(CxxOwners, EachChildOfATemporaryPdKeepsItUntilItGoes) {
  const v1::Device device = open();
  const auto keeps_pd = [&](auto make) {
    auto child = make();
    EXPECT_EQ(host.live(Object::pd), 1);
    child.value() = {};
    EXPECT_EQ(host.live(Object::pd), 0);
  };
  ibv_srq_init_attr srq{.attr = {4, 1}};
  keeps_pd([&] { return device.alloc_pd()->reg_mr(memory.data(), memory.size(), 0); });
  keeps_pd([&] { return device.alloc_pd()->reg_chunks(memory.data(), memory.size(), 0); });
  keeps_pd([&] { return device.alloc_pd()->alloc_mw(IBV_MW_TYPE_1); });
  keeps_pd([&] { return device.alloc_pd()->create_ah({.dlid = 1, .port_num = 1}); });
  keeps_pd([&] { return device.alloc_pd()->create_srq(srq); });
  EXPECT_THAT(failures, testing::IsEmpty());
}

TEST_F(CxxOwners, EveryOrderOfDestructionFreesEverything) {
  const v1::Device device = open();
  std::array<std::size_t, 6> order{};
  std::iota(order.begin(), order.end(), 0);
  do {
    Pd pd = device.alloc_pd().value();
    Channel channel = device.create_channel().value();
    Cq sends = device.create_cq(4, channel.get()).value();
    PlainCq receives = device.create_plain_cq(4, channel.get()).value();
    ibv_srq_init_attr size{.attr = {4, 1}};
    Srq srq = pd.create_srq(size).value();
    ibv_qp_init_attr_ex attr = small_qp(sends);
    attr.recv_cq = receives.get();
    attr.srq = srq.get();
    Qp qp = pd.create_qp(attr).value();
    const std::function<void()> drop[] = {[&] { pd = {}; },       [&] { channel = {}; }, [&] { sends = {}; },
                                          [&] { receives = {}; }, [&] { srq = {}; },     [&] { qp = {}; }};
    for (const std::size_t index : order) drop[index]();
    ASSERT_THAT(failures, testing::IsEmpty());
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(CxxOwners, DestroyStillRefusesAParentInUse) {
  Pd pd = open().alloc_pd().value();
  Mr mr = pd.reg_mr(memory.data(), memory.size(), 0).value();
  EXPECT_EQ(pd.destroy().error().reason, RDMASHIM_REASON_OBJECT_IN_USE);
  const Mr later = pd.reg_mr(memory.data(), memory.size(), 0).value();
  pd = {};
  EXPECT_TRUE(mr.destroy());
  EXPECT_EQ(host.live(Object::pd), 1);
}

TEST_F(CxxOwners, AnMrThatChangesItsPdKeepsTheNewOne) {
  const v1::Device device = open({.allow = "rereg.replace", .without = "mr.rereg"});
  Mr mr = device.alloc_pd()->reg_mr(memory.data(), memory.size(), 0).value();
  mr.rereg(IBV_REREG_MR_CHANGE_PD, {device.alloc_pd()->get(), memory.data(), memory.size()}).value();
  EXPECT_EQ(host.live(Object::pd), 1);
  EXPECT_THAT(failures, testing::IsEmpty());
}

TEST_F(CxxOwners, AQpLeavesItsMulticastGroups) {
  const v1::Device device = open();
  {
    Qp qp = device.alloc_pd()->create_qp(small_qp(*device.create_cq(4), IBV_QPT_UD)).value();
    for (const std::uint8_t last : {1, 2}) qp.attach({.raw = {0xff, last}}, 0xc001).value();
    qp.detach({.raw = {0xff, 1}}, 0xc001).value();
  }
  EXPECT_THAT(failures, testing::IsEmpty());
}

TEST_F(CxxOwners, AnEventKeepsItsQp) {
  const v1::Device device = open();
  Qp qp = full_qp(device);
  FakeHost::raise(device.context(), {.element = {.qp = qp.get()}, .event_type = IBV_EVENT_COMM_EST});
  const std::optional<Event> event = device.next_event(1000).value();
  qp = {};
  EXPECT_EQ(host.live(Object::qp), 1);
}

TEST_F(CxxOwners, AnAdoptedQpKeepsParentsFromAnotherDeviceObject) {
  const v1::Device device = open();
  Qp adopted;
  {
    const Cq cq = v1::Device::adopt(device.context())->create_cq(4).value();
    const Pd pd = device.alloc_pd().value();
    const ibv_qp_init_attr attr{
        .send_cq = cq.get(), .recv_cq = cq.get(), .cap = {2, 2, 1, 1}, .qp_type = IBV_QPT_RC};
    adopted = device.adopt_qp(pd.create_qp(attr)->release()).value();
  }
  EXPECT_GE(adopted.granted().max_send_wr, 2);
  adopted.connect(adopted.prepare().value()).value();
  ibv_send_wr request{.opcode = IBV_WR_RDMA_WRITE}, *bad = nullptr;
  EXPECT_TRUE(adopted.post_send(&request, &bad));
  EXPECT_THAT(failures, testing::IsEmpty());
}

TEST_F(CxxOwners, ThreadsShareParents) {
  const v1::Device device = open();
  const Pd pd = device.alloc_pd().value();
  Cq cq = device.create_cq(4).value();
  std::array<Qp, 4> qps;
  for (Qp& qp : qps) qp = pd.create_qp(small_qp(cq)).value();
  const ibv_qp_init_attr_ex attr = small_qp(cq);
  cq = {};
  std::vector<std::jthread> threads;
  threads.reserve(qps.size());
  for (Qp& qp : qps) {
    threads.emplace_back([&, own = &qp] {
      for (int round = 0; round < 20; ++round) *own = pd.create_qp(attr).value();
      *own = {};
    });
  }
}

TEST_F(CxxOwners, APlainCqNeedsNoFallback) {
  const v1::Device device = open({.forbid = "all", .without = "cq.extended"});
  EXPECT_FALSE(device.create_cq(16));
  ibv_wc completion{};
  EXPECT_EQ(device.create_plain_cq(16).value().poll(&completion, 1).value(), 0);
}

TEST_F(CxxOwners, ALoggerLastsAsLongAsTheObjectsAndMayThrow) {
  int calls = 0;
  const Pd pd =
      v1::Device::open(nullptr, {}, [&](const rdmashim_log_entry&) { throw ++calls; })->alloc_pd().value();
  EXPECT_NE(pd.reg_mr(nullptr, 1, 0).error().reason, RDMASHIM_REASON_INTERNAL_ERROR);
  EXPECT_EQ(calls, 1);
}

TEST_F(CxxOwners, RetriesOfAFullQueueShareOneErrorThatOutlivesThem) {
  const v1::Device device = open();
  const Qp qp = full_qp(device);
  Expected<> first;
  std::thread([&] {
    first = qp.receive(1, {});
    EXPECT_EQ(&qp.receive(2, {}).error(), &first.error());
    EXPECT_FALSE(device.query_port(9));
    ibv_recv_wr request{}, *bad = nullptr;
    EXPECT_NE(&qp.post_recv(&request, &bad).error(), &first.error());
  }).join();
  EXPECT_EQ(first.error().reason, RDMASHIM_REASON_QUEUE_FULL);
}

TEST_F(CxxOwners, EveryListedFeatureCanBeAskedAbout) {
  const v1::Device device = open();
  EXPECT_THAT(feature_ids(), testing::Contains(testing::StrEq("mr.odp")));
  for (const char* id : feature_ids()) EXPECT_TRUE(device.feature(id)) << id;
  EXPECT_EQ(rdmashim_feature_id(SIZE_MAX), nullptr);
}

Expected<int> failed_result() {
  return {rdmashim_alloc_pd(nullptr, nullptr), [] { return 0; }};
}

static_assert(std::is_copy_assignable_v<Expected<int>> && std::is_copy_constructible_v<Expected<>> &&
              !std::is_copy_constructible_v<Expected<Mr>> &&
              std::is_nothrow_move_constructible_v<Expected<Mr>> &&
              !std::is_default_constructible_v<Expected<v1::Device>> && sizeof(Expected<>) == sizeof(void*));

TEST(CxxExpected, CopiesComparesAndGivesDefaults) {
  Expected<int> good = 2;
  Expected<int> bad = failed_result();
  const Expected<long> wider = bad;
  EXPECT_TRUE(good == 2 && good != bad && bad == wider && bad == Unexpected(wider.error()) && bad != 0);
  EXPECT_EQ(good.value_or(7), 2);
  EXPECT_EQ(bad.value_or(7), 7);
  EXPECT_EQ(good.error_or(bad.error()).reason, RDMASHIM_REASON_BAD_ARGUMENT);
  good.swap(bad);
  EXPECT_TRUE(!good && bad == 2);
  EXPECT_EQ(good.emplace(5), 5);
  EXPECT_TRUE(good == 5 && Expected<int>() == 0 && Expected<>() == Expected<>());
}

TEST(CxxExpected, ChainsValuesAndPassesErrorsOn) {
  const auto twice = [](int value) { return Expected<int>(2 * value); };
  const auto text_of = [](int value) { return std::to_string(value); };
  const auto status_of = [](const v1::Error& error) { return error.status; };
  const auto nine = [](const v1::Error&) { return Expected<int>(9); };
  const Expected<int> good = 2, bad = failed_result();
  EXPECT_EQ(good.and_then(twice).transform(text_of).value(), "4");
  EXPECT_EQ(&bad.and_then(twice).transform(text_of).error(), &bad.error());
  EXPECT_TRUE(good.or_else(nine) == 2 && bad.or_else(nine) == 9);
  EXPECT_EQ(good.transform_error(status_of).value(), 2);
  EXPECT_EQ(bad.transform_error(status_of).error(), RDMASHIM_ERR_INVALID);
  EXPECT_THROW(bad.transform_error(status_of).value(), rdmashim_status);

  const Expected<> nothing = good.transform([](int) {}), lost = bad.transform([](int) {});
  EXPECT_EQ(nothing.and_then([&] { return twice(3); }).value(), 6);
  EXPECT_TRUE(lost.or_else([](const v1::Error&) { return Expected<>(); }));
  EXPECT_EQ(lost.transform_error(status_of).error(), RDMASHIM_ERR_INVALID);

  using Pointer = std::unique_ptr<int>;
  EXPECT_EQ(*Expected<Pointer>(std::make_unique<int>(3))
                 .transform([](Pointer value) { return value; })
                 .transform_error(status_of)
                 .value_or(nullptr),
            3);
}

}  // namespace
}  // namespace rdmashim::fake
