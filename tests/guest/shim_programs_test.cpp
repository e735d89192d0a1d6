// The examples as whole programs, and what the library says about the cell's device.
#include <cstring>
#include <sstream>
#include <thread>

#include "tests/guest/device.hpp"
#include "tests/guest/report.hpp"
#include "tests/guest/shim_rig.hpp"
#include "tests/support/command.hpp"

namespace rdmashim::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::UnorderedElementsAreArray;

Words printed_fallbacks(const Output& output) {
  const std::string prefix = "fallback: ";
  Words ids;
  std::istringstream lines(output.out);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(prefix)) ids.push_back(line.substr(prefix.size(), line.find(',') - prefix.size()));
  }
  EXPECT_EQ(output.out.find("fallbacks: none") != std::string::npos, ids.empty()) << output.out;
  return ids;
}

// The table of GIDs can be queried from rdma-core 32 on.
Words for_choosing_a_port(Words others) {
  if (cell().rdma_core < 32) others.emplace_back("query.legacy");
  return others;
}

Words for_extended_verbs() {
  return has_extended_verbs() && !has_faulty_extended_verbs()
             ? Words{}
             : Words{"cq_extended.emulate", "wr_api.emulate"};
}

void expect_verified(const Output& output, const Words& fallbacks) {
  EXPECT_EQ(output.status, 0) << output.err;
  EXPECT_THAT(output.out, HasSubstr("all verified"));
  EXPECT_THAT(printed_fallbacks(output), UnorderedElementsAreArray(fallbacks));
}

void expect_connected_by_hand(const Output& output, const Words& fallbacks) {
  if (cell().rxe()) return expect_verified(output, for_choosing_a_port(fallbacks));
  EXPECT_EQ(output.status, 1);
  EXPECT_THAT(output.err, AllOf(HasSubstr("needs_rdmacm"), HasSubstr("rdma_connect")));
}

TEST(ShimExamples, PingPongMovesVerifiedDataWithTheFallbacksThatTheCellNeeds) {
  expect_connected_by_hand(run({.argv = {built("example_pingpong")}}), for_extended_verbs());
}

TEST(ShimExamples, RdmaWriteMovesVerifiedDataWithTheFallbacksThatTheCellNeeds) {
  expect_connected_by_hand(run({.argv = {built("example_rdma_write")}}), for_extended_verbs());
}

TEST(ShimExamples, RdmaWriteFallsBackWhereTheEnvironmentWithholdsAFeature) {
  expect_connected_by_hand(
      run({.argv = {built("example_rdma_write")}, .env = {"RDMASHIM_WITHOUT=qp.wr_api,cq.extended"}}),
      {"cq_extended.emulate", "wr_api.emulate"});
}

TEST(ShimExamples, RdmacmReadMovesVerifiedDataOnEveryDriver) {
  expect_verified(run({.argv = {built("example_rdmacm_read"), cell().address}}), for_extended_verbs());
}

TEST(ShimExamples, PythonMovesVerifiedData) {
#ifdef RDMASHIM_INSTRUMENTED
  GTEST_SKIP() << "Python cannot load a library that was built with sanitizers";
#endif
  const Output output =
      run({.argv = {RDMASHIM_SOURCE_DIR "/examples/ctypes_write.py", RDMASHIM_LIB_DIR "/librdmashim.so"}});
  EXPECT_THAT(output.out + output.err, HasSubstr(cell().rxe() ? "all verified" : "needs_rdmacm"));
}

TEST(ShimOwners, APlainCqNeedsNoFallbackAndParentsMayGoFirst) {
  int failures = 0;
  {
    const auto count = [&](const rdmashim_log_entry&) { ++failures; };
    const auto device = v1::Device::open(cell().device.c_str(), {.forbid = "all"}, count).value();
    Qp qp;
    const PlainCq cq = device.create_plain_cq(16, device.create_channel()->get()).value();
    qp = device.alloc_pd()
             ->create_qp(
                 {.send_cq = cq.get(), .recv_cq = cq.get(), .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC})
             .value();
  }
  EXPECT_EQ(failures, 0);
}

TEST(ShimExamples, RateLimitStopsAndNamesTheFallbacks) {
  const Output output = run({.argv = {built("example_rate_limit")}});
  EXPECT_EQ(output.status, 1);
  EXPECT_THAT(output.err, HasSubstr(cell().rxe() ? "rate_limit_unsupported" : "needs_rdmacm"));
  EXPECT_THAT(output.err, HasSubstr(cell().rxe() ? "rate_limit.drop" : "librdmacm"));
}

TEST(ShimExamples, RateLimitGoesOnWhenTheEnvironmentAllowsIt) {
  if (cell().siw()) GTEST_SKIP() << "the example connects by hand";
  const Output output =
      run({.argv = {built("example_rate_limit")}, .env = {"RDMASHIM_ALLOW=rate_limit.drop"}});
  ASSERT_EQ(output.status, 0) << output.err;
  EXPECT_THAT(printed_fallbacks(output), UnorderedElementsAreArray(for_choosing_a_port({"rate_limit.drop"})));
}

TEST(ShimDevice, FeaturesAgreeWithTheReportOfTheSameLevelAndWithItsTrials) {
  const v1::Device device = open_shim();
  for (const std::string& id : report_at("context").ids()) {
    const std::string evidence = report_at("context").feature(id).value("evidence", "");
    const bool is_trial = id.starts_with("op.") && evidence == "needs level objects";
    const Report& report =
        report_at(is_trial || evidence.find("could not rule") != std::string::npos ? "objects" : "context");
    const rdmashim_feature feature = device.feature(id.c_str()).value();
    EXPECT_EQ(rdmashim_state_name(feature.state), report.state(id)) << id;
    Words layers;
    for (unsigned bit = 1; bit <= kFabric; bit <<= 1) {
      if ((feature.refused_by & bit) != 0)
        layers.emplace_back(rdmashim_layer_name(static_cast<rdmashim_layer>(bit)));
    }
    EXPECT_THAT(layers, UnorderedElementsAreArray(report.feature(id).value("refused_by", Words{}))) << id;
  }
}

TEST(ShimDevice, SuggestsTheRightNameForAMisspeltOne) {
  EXPECT_TRUE(fails(open_shim().feature("mr.opd"), {.reason = "unknown_name", .words = {"mr.odp"}}));
  EXPECT_TRUE(fails(v1::Device::open("nowhere0"), {.reason = "unknown_name", .words = {cell().device}}));
}

TEST(ShimDevice, QueryGivesWhatLibibverbsDoesAndSaysWhichFieldsWereReported) {
  const DeviceAttributes attr = open_shim().query().value();
  const ibv_device_attr_ex direct = Device().attributes();
  EXPECT_EQ(attr.orig_attr.node_guid, direct.orig_attr.node_guid);
  EXPECT_EQ(attr.orig_attr.max_qp_wr, direct.orig_attr.max_qp_wr);
  EXPECT_EQ(attr.odp_caps.general_caps, 0) << "no cell has paging that the library would allow";

  const std::pair<std::uint64_t, std::string> fields[] = {
      {RDMASHIM_ATTR_ODP_CAPS, "odp_caps"},       {RDMASHIM_ATTR_HCA_CORE_CLOCK, "hca_core_clock"},
      {RDMASHIM_ATTR_TSO_CAPS, "tso_caps"},       {RDMASHIM_ATTR_PACKET_PACING_CAPS, "packet_pacing_caps"},
      {RDMASHIM_ATTR_CQ_MOD_CAPS, "cq_mod_caps"}, {RDMASHIM_ATTR_MAX_DM_SIZE, "max_dm_size"}};
  for (const auto& [bit, name] : fields) {
    // rxe's provider in 28 does not ask the kernel, and its zero is true only where there is no paging.
    const bool lost = bit == RDMASHIM_ATTR_ODP_CAPS && has_paging() && direct.odp_caps.general_caps == 0;
    EXPECT_EQ((attr.reported & bit) != 0,
              !lost && report_at("context").state("device_attr." + name) == "supported")
        << name;
  }
  EXPECT_EQ(attr.reported & RDMASHIM_ATTR_PACKET_PACING_CAPS, 0);
}

TEST(ShimDevice, ListsTheDeviceAndItsAddress) {
  const auto names = v1::Device::list().value();
  ASSERT_EQ(names.size(), 1);
  EXPECT_EQ(names[0].name, cell().device);
  const rdmashim_port port = open_shim().choose_port().value();
  EXPECT_EQ(port.number, 1);
  EXPECT_EQ(port.gid.type, cell().rxe() ? RDMASHIM_GID_ROCE_V2 : RDMASHIM_GID_IWARP);
}

TEST(ShimDevice, ChoosesTheGidOfItsIpAddress) {
  if (cell().siw()) GTEST_SKIP() << "an iWARP GID is a MAC address";
  const rdmashim_port port = open_shim().choose_port().value();
  EXPECT_THAT(port.gid.gid.raw, testing::ElementsAreArray(gid_of(cell().address).raw));
  EXPECT_EQ(port.gid.netdev, cell().netdev);
}

TEST(ShimDevice, RateLimitNamesEveryLayerThatRefuses) {
  Pair pair;
  const Expected<> limited = pair.requester.qp.modify({.rate_limit = 1000}, IBV_QP_RATE_LIMIT);
  ASSERT_TRUE(fails(limited,
                    {"rate_limit_unsupported", {}, EOPNOTSUPP, "rate_limit", 1000, {}, {"rate_limit.pace"}}));
  EXPECT_EQ(limited.error().status, RDMASHIM_ERR_UNSUPPORTED);
  EXPECT_NE(limited.error().refused_by & kProvider, 0);
  EXPECT_EQ((limited.error().refused_by & kKernel) != 0, !cell().kernel_from(6, 1)) << limited.error().text;
  EXPECT_TRUE(pair.writes());
}

TEST(ShimDevice, AnAdoptedContextIsUnchangedAndOutlivesTheDevice) {
  const Device plain;
  const ibv_context_ops before = plain.context()->ops;
  {
    const Rig rig(v1::Device::adopt(plain.context()).value());
    EXPECT_EQ(rig.device.context(), plain.context());
    ibv_qp_init_attr_ex request = rig.small_qp();
    request.send_cq = plain.cq();
    EXPECT_EQ(ibv_destroy_qp(rig.pd.create_qp(request).value().release()), 0);
  }
  EXPECT_EQ(std::memcmp(&before, &plain.context()->ops, sizeof before), 0);
  EXPECT_NE(plain.create_qp(IBV_QPT_RC), nullptr);
}

TEST(ShimDevice, ThreadsShareADeviceAndEachKeepsItsOwnError) {
  constexpr std::uint32_t kThreads = 8;
  constexpr std::uint32_t kRounds = 4;
  const Rig rig({.without = "qp.wr_api"});
  const auto most = static_cast<std::uint32_t>(rig.limits().max_cqe);
  const auto work = [&](std::uint32_t thread) {
    for (std::uint32_t round = 0; round < kRounds; ++round) {
      EXPECT_EQ(rig.device.feature("uverbs.write.create_qp").value().state, RDMASHIM_SUPPORTED);
      ibv_qp_init_attr_ex request = rig.small_qp();
      request.send_ops_flags = IBV_QP_EX_WITH_SEND;
      EXPECT_TRUE(succeeds(rig.pd.create_qp(request)));
      const auto refused = rig.device.create_cq(most + thread);
      std::this_thread::yield();
      EXPECT_TRUE(fails(refused, {.reason = "over_device_limit", .asked = most + thread}));
      EXPECT_EQ(rdmashim_last_error()->asked, most + thread);
    }
  };
  std::vector<std::jthread> threads;
  for (std::uint32_t thread = 1; thread <= kThreads; ++thread) threads.emplace_back(work, thread);
  threads.clear();
  ASSERT_EQ(fallbacks_of(rig.device), Words{"wr_api.emulate"});
  EXPECT_EQ(rig.device.fallbacks_taken().front().count, kThreads * kRounds);
}

TEST(ShimDevice, ThreadsShareAnEmulatedSendQueue) {
  constexpr std::uint8_t kThreads = 4;
  constexpr std::uint8_t kEach = 25;
  const Pair pair({.options = {.without = "qp.wr_api,cq.extended"},
                   .cap = {128, 1, 1, 1, 16},
                   .operations = IBV_QP_EX_WITH_RDMA_WRITE});
  const auto work = [&](std::uint8_t thread) {
    for (std::uint8_t i = 0; i < kEach; ++i) {
      const auto number = static_cast<std::uint8_t>(thread * kEach + i);
      Batch batch = pair.requester.qp.batch();
      const Request request = batch.add(number).write(pair.responder.remote(number));
      std::this_thread::yield();
      request.inline_data(&number, 1);
      EXPECT_TRUE(succeeds(batch.post()));
    }
  };
  std::vector<std::jthread> threads;
  for (std::uint8_t thread = 0; thread < kThreads; ++thread) threads.emplace_back(work, thread);
  threads.clear();
  for (std::uint8_t number = 0; number < kThreads * kEach; ++number) {
    ASSERT_EQ(pair.requester.next_completion().status, IBV_WC_SUCCESS);
    ASSERT_TRUE(eventually([&] { return *pair.responder.memory.at(number) == number; })) << +number;
  }
}

}  // namespace
}  // namespace rdmashim::test
