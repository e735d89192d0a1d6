// Asking a device for its features and attributes, the policy, and the log.
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "tests/shim/rig.hpp"

namespace rdmashim::fake {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

int probing_calls(const FakeHost& host) {
  return host.calls(Verb::open_node) + host.calls(Verb::raw_write) + host.calls(Verb::raw_ioctl);
}

rdmashim_status try_open(const rdmashim_options& options, const char* name = nullptr) {
  rdmashim_device* device = nullptr;
  const rdmashim_status status = rdmashim_open(name, &options, &device);
  rdmashim_close(device);
  return status;
}

TEST(Features, OpeningAndSuccessfulCallsProbeNothing) {
  Rig rig(on(drivers::mlx5_roce()));
  EXPECT_TRUE(rig.moves_data(rig.pair(kRcOperations)));
  EXPECT_EQ(probing_calls(rig.host), 1);
  EXPECT_EQ(rig.taken(), "");
}

TEST(Features, AConclusiveAnswerIsCached) {
  const Rig rig(on(drivers::rxe()));
  EXPECT_EQ(rig.feature("uverbs.write.reg_mr").state, RDMASHIM_SUPPORTED);
  EXPECT_EQ(rig.feature("mr.odp").state, RDMASHIM_UNSUPPORTED);
  const int calls = probing_calls(rig.host);
  EXPECT_EQ(rig.feature("uverbs.write.reg_mr").state, RDMASHIM_SUPPORTED);
  EXPECT_STREQ(rig.feature("mr.odp").fallbacks, "odp.pin");
  EXPECT_EQ(probing_calls(rig.host), calls);
}

TEST(Features, AnInconclusiveAnswerIsAskedAgain) {
  Rig rig(on(drivers::rxe()));
  rig.host.inject({.verb = Verb::open_node, .error = EACCES});
  EXPECT_EQ(rig.feature("uverbs.write.reg_mr").state, RDMASHIM_BLOCKED);
  EXPECT_EQ(rig.feature("mr.odp").state, RDMASHIM_BLOCKED);
  rig.host.clear_faults();
  EXPECT_EQ(rig.feature("uverbs.write.reg_mr").state, RDMASHIM_SUPPORTED);
  EXPECT_EQ(rig.feature("mr.odp").state, RDMASHIM_UNSUPPORTED);
}

TEST(Features, AskingCreatesNoObjectAndLeavesNothingOpen) {
  for (const Kernel& kernel : kernels::all) {
    SCOPED_TRACE(kernel.name.c_str());
    const Rig rig(on(drivers::mlx5_roce(), kernel));
    for (const char* id : {"uverbs.ex.create_cq", "qp.rc", "qp_attr.rate_limit", "mr.rereg", "dm.alloc"})
      rig.feature(id);
    EXPECT_STREQ(rig.feature("op.send").needs_level, "traffic");
    EXPECT_THAT(rig.host.leaks(), ElementsAre("1 descriptor", "1 context", "1 pd", "1 cq"));
    EXPECT_EQ(rig.host.created(Object::pd) + rig.host.created(Object::cq), 2);
    EXPECT_EQ(rig.host.created(Object::qp) + rig.host.created(Object::mr) + rig.host.created(Object::dm), 0);
  }
}

TEST(Features, AMisspeltIdSuggestsTheRightOne) {
  const Rig rig(on(drivers::rxe()));
  rdmashim_feature feature{};
  EXPECT_FAILS(rdmashim_get_feature(rig.device, "mr.opd", &feature), "unknown_name", "", "mr.odp");
}

TEST(QueryDevice, ReportedTellsZeroFromNotReported) {
  constexpr std::uint64_t kOdp = RDMASHIM_ATTR_ODP_CAPS;
  constexpr std::uint64_t kClock = RDMASHIM_ATTR_HCA_CORE_CLOCK;
  constexpr std::uint64_t kMemory = RDMASHIM_ATTR_MAX_DM_SIZE;
  const struct {
    Host host;
    std::uint64_t reported;
    const char* taken;
  } cases[] = {{on(drivers::mlx5_ib(), kernels::v3_10), 0, "query.legacy"},
               {on(drivers::mlx5_ib(), kernels::v4_1), kOdp, ""},
               {on(drivers::mlx5_ib(), kernels::v4_9), kOdp | kClock, ""},
               {on(drivers::mlx5_ib(), kernels::v4_19), kOdp | kClock | kMemory, ""},
               {on(drivers::rxe(), kernels::v4_19, 17), 0, "query.legacy"},
               {on(drivers::rxe()), kOdp | kClock | kMemory, ""}};
  for (const auto& [host, expected, taken] : cases) {
    SCOPED_TRACE(std::string(host.kernel.name.view()) + " " + host.devices[0].driver.name.c_str());
    const Rig rig(host);
    ibv_device_attr_ex attr;
    std::uint64_t reported = 0;
    ASSERT_OK(rdmashim_query_device_ex(rig.device, &attr, &reported));
    EXPECT_EQ(attr.orig_attr.max_qp, 65536);
    EXPECT_EQ(reported & (kOdp | kClock | kMemory), expected);
    EXPECT_EQ(rig.taken(), taken);
  }
}

TEST(QueryDevice, TheStubOfRelease28LeavesNoGarbageAndHidesNothing) {
  const Rig rig(on(drivers::rxe(), kernels::v7_3, 28));
  ibv_device_attr_ex attr;
  std::memset(&attr, 0xff, sizeof attr);
  std::uint64_t reported = 0;
  ASSERT_OK(rdmashim_query_device_ex(rig.device, &attr, &reported));
  EXPECT_EQ(attr.max_dm_size, 0);
  // The kernel has paging here, so a zero that passed for an answer would be false.
  EXPECT_EQ((reported & RDMASHIM_ATTR_ODP_CAPS) != 0, attr.odp_caps.general_caps != 0);
}

TEST(QueryDevice, CapabilitiesAgreeWithThePolicy) {
  ibv_device_attr_ex attr;
  {
    const Rig rig(on(drivers::mlx5_roce()), {.without = "mr.odp cq.timestamp dm.alloc qp.xrc op.fetch_add"});
    ASSERT_OK(rdmashim_query_device_ex(rig.device, &attr, nullptr));
    EXPECT_EQ(attr.odp_caps.general_caps | attr.completion_timestamp_mask | attr.max_dm_size, 0);
    EXPECT_EQ(attr.orig_attr.device_cap_flags & IBV_DEVICE_XRC, 0);
    EXPECT_EQ(attr.orig_attr.atomic_cap, IBV_ATOMIC_NONE);
  }
  const Rig rig(on(drivers::rxe()), {.allow = "odp.pin,timestamp.software,rate_limit.pace"});
  ASSERT_OK(rdmashim_query_device_ex(rig.device, &attr, nullptr));
  EXPECT_EQ(attr.odp_caps.general_caps, IBV_ODP_SUPPORT);
  EXPECT_EQ(attr.hca_core_clock, 1'000'000);
  EXPECT_NE(attr.packet_pacing_caps.supported_qpts & bit(IBV_QPT_RC), 0);
}

TEST(QueryPort, AnOldLibraryUsesTheOlderCallAndAMissingPortIsNamed) {
  const Rig rig(on(drivers::mlx5_ib(), kernels::v4_9, 17));
  ibv_port_attr port;
  std::memset(&port, 0xff, sizeof port);
  ASSERT_OK(rdmashim_query_port(rig.device, 1, &port));
  EXPECT_EQ(port.lid, 11);
  EXPECT_EQ(port.port_cap_flags2, 0);
  EXPECT_EQ(rig.taken(), "query.legacy");
  EXPECT_FAILS(rdmashim_query_port(rig.device, 2, &port), "bad_port", "port_num 2 1");
  std::uint16_t key = 0;
  EXPECT_FAILS(rdmashim_query_pkey(rig.device, 1, 5, &key), "value_out_of_range", "index 5 0");
  EXPECT_OK(rdmashim_query_pkey(rig.device, 1, 0, &key));
  EXPECT_EQ(key, 0xffff);
}

rdmashim_status register_on_demand(Rig& rig) {
  return rig.try_mr(rig.memory.data(), 4096, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);
}

TEST(Policy, TheEnvironmentAllowsAndTheCallerCanStillForbid) {
  const Setting allow("RDMASHIM_ALLOW", " limits.clamp, odp.pin\n");
  {
    Rig rig(on(drivers::rxe()));
    EXPECT_OK(register_on_demand(rig));
  }
  Rig rig(on(drivers::rxe()), {.forbid = "odp.pin"});
  EXPECT_FAILS(register_on_demand(rig), "not_supported", "access", "stop forbidding odp.pin");
}

TEST(Policy, ForbiddingAllTurnsOffExactFallbacksToo) {
  Rig rig(on(drivers::rxe(), kernels::v5_10, 28), {.allow = "odp.pin", .forbid = "all"});
  EXPECT_FAILS(register_on_demand(rig), "not_supported");
  EXPECT_FAILS(rig.try_qp(rig.request(IBV_QPT_RC, kRcOperations)), "not_supported", "", "wr_api.emulate");
  EXPECT_FAILS(rig.try_cq({.cqe = 8}), "not_supported", "", "cq_extended.emulate");
  EXPECT_EQ(rig.taken(), "");
}

TEST(Policy, AMisspeltNameIsAnErrorThatSuggestsTheRightOne) {
  const Rig rig(on(drivers::rxe()));
  EXPECT_FAILS(try_open({.allow = "odp.pim"}), "unknown_name", "", "odp.pin");
  EXPECT_FAILS(try_open({.forbid = "wr_api.emulat"}), "unknown_name", "", "wr_api.emulate");
  EXPECT_FAILS(try_open({.without = "uverbs.ex.create_cq"}), "bad_argument", "", "usable feature");
  EXPECT_FAILS(try_open({}, "dev1"), "unknown_name", "", "dev0");
  const Setting without("RDMASHIM_WITHOUT", "cq.extnded");
  EXPECT_FAILS(try_open({}), "unknown_name", "", "RDMASHIM_WITHOUT");
  EXPECT_THAT(error().text, HasSubstr("cq.extended"));
}

template <ibv_qp_type kType, std::uint64_t kOperations = 0>
rdmashim_status create_qp(Rig& rig) {
  return rig.try_qp(rig.request(kType, kOperations));
}

template <unsigned kAccess>
rdmashim_status register_page(Rig& rig) {
  return rig.try_mr(rig.memory.data(), 4096, IBV_ACCESS_LOCAL_WRITE | kAccess);
}

template <ibv_mw_type kType>
rdmashim_status alloc_window(Rig& rig) {
  ibv_mw* mw = nullptr;
  const rdmashim_status status = rdmashim_alloc_mw(rig.device, rig.pd, kType, &mw);
  return rig.own(mw, rdmashim_dealloc_mw), status;
}

const struct Use {
  const char* feature;
  rdmashim_status (*call)(Rig&);
} kUses[] = {
    {"qp.rc", create_qp<IBV_QPT_RC>},
    {"qp.uc", create_qp<IBV_QPT_UC>},
    {"qp.ud", create_qp<IBV_QPT_UD>},
    {"qp.xrc", create_qp<IBV_QPT_XRC_SEND>},
    {"qp.raw_packet", create_qp<IBV_QPT_RAW_PACKET>},
    {"qp.wr_api", create_qp<IBV_QPT_RC, IBV_QP_EX_WITH_SEND>},
    {"op.send", create_qp<IBV_QPT_RC, IBV_QP_EX_WITH_SEND>},
    {"op.send_imm", create_qp<IBV_QPT_RC, IBV_QP_EX_WITH_SEND_WITH_IMM>},
    {"op.rdma_write", create_qp<IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_WRITE>},
    {"op.rdma_write_imm", create_qp<IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM>},
    {"op.rdma_read", create_qp<IBV_QPT_RC, IBV_QP_EX_WITH_RDMA_READ>},
    {"op.fetch_add", create_qp<IBV_QPT_RC, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD>},
    {"op.cmp_swap", create_qp<IBV_QPT_RC, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP>},
    {"qp.ece",
     [](Rig& rig) {
       ibv_ece ece{};
       return rdmashim_query_ece(rig.device, rig.qp().qp, &ece);
     }},
    {"cq.extended", [](Rig& rig) { return rig.try_cq({.cqe = 8}); }},
    {"cq.timestamp",
     [](Rig& rig) { return rig.try_cq({.cqe = 8, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP}); }},
    {"cq.moderation", [](Rig& rig) { return rdmashim_moderate_cq(rig.device, rig.cq, 4, 4); }},
    {"cq.resize", [](Rig& rig) { return rdmashim_resize_cq(rig.device, rig.cq, 512); }},
    {"srq.basic",
     [](Rig& rig) {
       ibv_srq_attr size{4, 1};
       return rig.try_srq(&size);
     }},
    {"mr.basic", register_page<0>},
    {"mr.odp", register_page<IBV_ACCESS_ON_DEMAND>},
    {"mr.relaxed_ordering", register_page<IBV_ACCESS_RELAXED_ORDERING>},
    {"mr.implicit_odp", [](Rig& rig) { return rig.try_mr(nullptr, SIZE_MAX, IBV_ACCESS_ON_DEMAND); }},
    {"mr.rereg",
     [](Rig& rig) {
       ibv_mr* mr = rig.mr();
       const rdmashim_region region{.pd = rig.pd, .address = mr->addr, .length = mr->length};
       return rdmashim_rereg_mr(rig.device, &mr, IBV_REREG_MR_CHANGE_ACCESS, &region);
     }},
    {"mr.iova",
     [](Rig& rig) {
       ibv_mr* mr = nullptr;
       const rdmashim_status status =
           rdmashim_reg_mr_iova(rig.device, rig.pd, rig.memory.data(), 4096, 0, 0, &mr);
       return rig.own(mr, rdmashim_dereg_mr), status;
     }},
    {"mr.dmabuf",
     [](Rig& rig) {
       ibv_mr* mr = nullptr;
       const rdmashim_status status =
           rdmashim_reg_dmabuf_mr(rig.device, rig.pd, 0, 4096, 0, STDERR_FILENO, 0, &mr);
       return rig.own(mr, rdmashim_dereg_mr), status;
     }},
    {"mr.advise",
     [](Rig& rig) {
       ibv_mr* mr = nullptr;
       EXPECT_OK(rdmashim_reg_mr(rig.device, rig.pd, rig.memory.data(), 4096, IBV_ACCESS_ON_DEMAND, &mr));
       ibv_sge range{rig.at(0), 4096, rig.own(mr, rdmashim_dereg_mr)->lkey};
       return rdmashim_advise_mr(rig.device, rig.pd, 0, 0, &range, 1);
     }},
    {"mw.type1", alloc_window<IBV_MW_TYPE_1>},
    {"mw.type2", alloc_window<IBV_MW_TYPE_2>},
    {"qp_attr.min_rnr_timer",
     [](Rig& rig) {
       const Queue queue = rig.qp(IBV_QPT_RC);
       rdmashim_endpoint self{};
       EXPECT_OK(rdmashim_prepare_qp(rig.device, queue.qp, nullptr, nullptr, &self));
       return rdmashim_connect_qp(rig.device, queue.qp, &self, &self, sizeof self, nullptr);
     }},
};

TEST(Policy, EachUsableFeatureCanBeTreatedAsMissing) {
  Host host = on(drivers::mlx5_roce());
  host.privileged = true;
  for (const auto& [feature, call] : kUses) {
    SCOPED_TRACE(feature);
    {
      Rig with(host, {.forbid = "all"});
      EXPECT_OK(call(with));
    }
    const Setting setting("RDMASHIM_WITHOUT", feature);
    Rig without(host, {.forbid = "all"});
    EXPECT_FAILS(call(without), "feature_withheld");
    EXPECT_EQ(without.feature(feature).state, RDMASHIM_UNSUPPORTED);
    EXPECT_EQ(without.feature(feature).refused_by, RDMASHIM_LAYER_HOST);
  }
}

TEST(Policy, WhatRestsOnAMissingFeatureIsMissingToo) {
  const Rig rig(on(drivers::mlx5_roce()), {.without = "mr.odp,cq.extended,qp.wr_api"});
  for (const char* id : {"mr.implicit_odp", "mr.advise", "op.odp_write", "cq.timestamp", "op.flush"})
    EXPECT_EQ(rig.feature(id).state, RDMASHIM_UNSUPPORTED) << id;
}

TEST(Log, TheCallbackHearsEachFailureAndTheFirstUseOfAFallbackButNoFullQueue) {
  using Lines = std::vector<std::string>;
  Lines heard;
  const auto note = [](void* lines, const rdmashim_log_entry* entry) {
    static_cast<Lines*>(lines)->push_back(std::string(entry->fallback) + ":" + entry->error->reason);
  };
  Rig rig(on(drivers::rxe()), {.allow = "odp.pin", .log = note, .log_context = &heard});
  EXPECT_OK(register_on_demand(rig));
  EXPECT_OK(register_on_demand(rig));
  EXPECT_FAILS(rig.try_cq({.cqe = 40000}), "over_device_limit");
  const Queue queue = rig.pair().receiver;
  for (int i = 0; i < 8; ++i) EXPECT_OK(rig.receive(queue, i, rig.sge(0, 1)));
  EXPECT_FAILS(rig.receive(queue, 8, rig.sge(0, 1)), "queue_full");
  EXPECT_THAT(heard, ElementsAre("odp.pin:not_supported", ":over_device_limit"));
}

TEST(Log, TheEnvironmentSendsItToStderrOrToAFileAndOtherwiseNothingIsPrinted) {
  const Rig rig(on(drivers::rxe()));
  const auto printed = [] {
    // The library takes a new file for standard error only when it is standard output too.
    const int kept = dup(STDERR_FILENO);
    testing::internal::CaptureStdout();
    dup2(STDOUT_FILENO, STDERR_FILENO);
    const rdmashim_status status = try_open({}, "dev7");
    dup2(kept, STDERR_FILENO);
    close(kept);
    std::string captured = testing::internal::GetCapturedStdout();
    EXPECT_FAILS(status, "unknown_name");
    return captured;
  };
  EXPECT_EQ(printed(), "");
  const Setting to_stderr("RDMASHIM_LOG", "stderr");
  EXPECT_THAT(printed(), HasSubstr("dev7"));
  const Setting to_file("RDMASHIM_LOG", rig.host.sysfs() / "log");
  EXPECT_EQ(printed(), "");
  std::string line;
  std::getline(std::ifstream(rig.host.sysfs() / "log"), line);
  EXPECT_THAT(line, testing::MatchesRegex(R"(\{.*"unknown_name".*\})"));
  const Setting unwritable("RDMASHIM_LOG", rig.host.sysfs() / "no/log");
  EXPECT_OK(try_open({}));
}

}  // namespace
}  // namespace rdmashim::fake
