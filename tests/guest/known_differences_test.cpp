// What is known to differ between kernels, rdma-core releases and drivers, written out. A probe that cannot
// tell, or a direct attempt that fails for the wrong reason, does not get past these.
#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "tests/guest/cell.hpp"
#include "tests/guest/report.hpp"

namespace rdmashim::test {
namespace {

using Layers = std::set<std::string>;
using testing::AnyOf;
using testing::Contains;

const Report& report() { return report_at("traffic"); }

Layers refused_by(const std::string& id) { return report().feature(id).value("refused_by", Layers{}); }

void expect_supported_if(bool expected, const std::vector<std::string>& ids) {
  for (const std::string& id : ids) {
    EXPECT_EQ(report().state(id), expected ? "supported" : "unsupported")
        << id << ": " << report().feature(id);
  }
}

void expect_refusal_if(bool expected, const std::string& id, const Layers& any_of) {
  const bool refuses =
      std::ranges::any_of(refused_by(id), [&](const auto& layer) { return any_of.contains(layer); });
  EXPECT_EQ(refuses, expected) << id << " by " << testing::PrintToString(any_of) << ": "
                               << report().feature(id);
}

// A missing command looks the same whether the core or the driver lacks it.
const Layers kKernelSide = {"kernel", "driver"};
const Layers kUserSide = {"library", "provider"};

bool rxe_from(int major, int minor) { return cell().rxe() && cell().kernel_from(major, minor); }
bool rxe_provider_from(int release) { return cell().rxe() && cell().rdma_core >= release; }

TEST(KnownDifferences, TheBasicsWorkEverywhere) {
  expect_supported_if(true, {"qp.rc", "srq.basic", "mr.basic", "op.send", "op.send_inline", "op.rdma_write",
                             "op.rdma_read", "qp_attr.state", "uverbs.mask.dest_qpn",
                             "uverbs.ex.query_device", "uverbs.ioctl.device.invoke_write"});
}

TEST(KnownDifferences, NoSoftwareDeviceHasTheHardwareFeatures) {
  expect_supported_if(
      false, {"qp.xrc", "qp.ece", "cq.timestamp", "cq.moderation", "dm.alloc", "mr.dmabuf", "mr.implicit_odp",
              "qp_attr.alt_path", "uverbs.ex.create_flow", "uverbs.ex.create_wq"});
}

TEST(KnownDifferences, OnlyRxeHasDatagramsImmediateDataAndAtomics) {
  expect_supported_if(cell().rxe(), {"qp.uc", "qp.ud", "cq.resize", "op.send_imm", "op.rdma_write_imm",
                                     "op.fetch_add", "op.cmp_swap"});
}

TEST(KnownDifferences, ExtendedModifyQpAndItsRateLimitBitCameAfter5_10) {
  expect_supported_if(cell().kernel_from(6, 1), {"uverbs.ex.modify_qp", "uverbs.mask.rate_limit"});
}

TEST(KnownDifferences, RateLimitIsRefusedByTheProviderAndByTheDriverOrAnOldCore) {
  expect_supported_if(false, {"qp_attr.rate_limit"});
  EXPECT_EQ(refused_by("qp_attr.rate_limit"),
            (Layers{cell().kernel_from(6, 1) ? "driver" : "kernel", "provider"}));
}

TEST(KnownDifferences, TheCoreRefusesRetiredAndUndefinedMaskBits) {
  for (const int bit : {21, 22, 23, 24, 26, 27, 28, 29, 30, 31}) {
    const std::string name = "bit" + std::to_string(bit);
    expect_supported_if(false, {"uverbs.mask." + name, "qp_attr." + name});
    EXPECT_THAT(refused_by("qp_attr." + name), Contains("kernel")) << name;
  }
}

TEST(KnownDifferences, DestQpnWorksOnRxeAndIsIgnoredBySiw) {
  EXPECT_EQ(report().state("qp_attr.dest_qpn"), cell().rxe() ? "supported" : "ignored");
}

TEST(KnownDifferences, ReregReachedRxeIn6_12AndNeverItsProvider) {
  expect_supported_if(rxe_from(6, 12), {"uverbs.write.rereg_mr"});
  expect_supported_if(false, {"mr.rereg"});
  expect_refusal_if(true, "mr.rereg", {"provider"});
  expect_refusal_if(!rxe_from(6, 12), "mr.rereg", kKernelSide);
}

TEST(KnownDifferences, MemoryWindowsNeedRxeFrom6_1AndRdmaCore44) {
  expect_supported_if(rxe_from(6, 1), {"uverbs.write.alloc_mw"});
  for (const char* id : {"mw.type1", "mw.type2"}) {
    expect_supported_if(rxe_from(6, 1) && rxe_provider_from(44), {id});
    expect_refusal_if(!rxe_from(6, 1), id, kKernelSide);
    expect_refusal_if(!rxe_provider_from(44), id, {"provider"});
  }
}

TEST(KnownDifferences, ExtendedPostingAndPollingAreFaultyInTheRxeProviderOf44AndSoundLater) {
  for (const char* id : {"qp.wr_api", "cq.extended"}) {
    EXPECT_EQ(report().state(id), rxe_provider_from(64)   ? "supported"
                                  : rxe_provider_from(44) ? "ignored"
                                                          : "unsupported");
    expect_refusal_if(!rxe_provider_from(64), id, {"provider"});
  }
}

TEST(KnownDifferences, TheLibraryLacksEceBefore31AndDmabufBefore34) {
  expect_refusal_if(cell().rdma_core < 31, "qp.ece", {"library"});
  expect_refusal_if(cell().rdma_core < 34, "mr.dmabuf", {"library"});
}

TEST(KnownDifferences, OnDemandPagingReachedRxeAfter6_12AndMisplacesData) {
  EXPECT_EQ(report().state("mr.odp"), rxe_from(6, 18) ? "ignored" : "unsupported");
  expect_refusal_if(true, "mr.odp", kKernelSide);
}

TEST(KnownDifferences, AdviceNeedsOnDemandPagingAndRdmaCore65) {
  expect_supported_if(rxe_from(6, 18) && rxe_provider_from(65), {"mr.advise"});
  expect_refusal_if(!rxe_provider_from(65), "mr.advise", {"provider"});
}

TEST(KnownDifferences, AtomicWriteNeedsRxeFrom6_12ThoughItsProviderAcceptsItAnywhere) {
  EXPECT_EQ(report().state("op.atomic_write") == "supported", rxe_from(6, 12) && rxe_provider_from(44));
  expect_refusal_if(!rxe_from(6, 12), "op.atomic_write", kKernelSide);
}

TEST(KnownDifferences, FlushNeedsRxeFrom6_12AndRdmaCore45) {
  expect_supported_if(rxe_from(6, 12) && rxe_provider_from(45), {"op.flush"});
  expect_refusal_if(!rxe_from(6, 12), "op.flush", kKernelSide);
  expect_refusal_if(!rxe_provider_from(45), "op.flush", kUserSide);
}

TEST(KnownDifferences, RawPacketQpsAreNotSupportedThough5_10CreatesOne) {
  EXPECT_THAT(report().state("qp.raw_packet"), AnyOf("unsupported", "ignored"));
}

TEST(KnownDifferences, SiwIgnoresAnIova) {
  EXPECT_EQ(report().state("mr.iova"), cell().siw() ? "ignored" : "supported");
}

TEST(KnownDifferences, LimitsAreThoseOfTheDriverAndKernel) {
  const Json& limits = report().device().at("limits");
  const uint64_t rxe_depth = cell().kernel_from(6, 1) ? 1048576 : 16384;
  EXPECT_EQ(limits.at("max_qp_wr").at("value"), cell().rxe() ? rxe_depth : 32768);
  EXPECT_EQ(limits.at("max_cqe").at("value"), cell().rxe() ? 32767 : 3276800);
  EXPECT_EQ(limits.at("max_inline_data").at("value"), cell().rxe() ? 512 : 80);
  EXPECT_EQ(limits.at("max_inline_data").at("source"), "measured");
}

}  // namespace
}  // namespace rdmashim::test
