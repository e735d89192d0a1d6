// Verbs that few providers have, and choosing a partition.
#include <fcntl.h>

#include "tests/guest/shim_rig.hpp"

namespace rdmashim::test {
namespace {

TEST(ShimRegMrEx, RegistersHostMemoryOnEveryRelease) {
  const Pair pair;
  const Mapping memory(kPage);
  const Mr mr =
      pair.rig.pd
          .reg_mr_ex(
              {.length = kPage, .access = kAllAccess, .comp_mask = RDMASHIM_REG_MR_ADDR, .addr = memory.at()})
          .value();
  EXPECT_TRUE(pair.writes(mr.remote(memory.at()), memory.at()));
  EXPECT_TRUE(fails(pair.rig.pd.reg_mr_ex({.length = kPage,
                                           .access = IBV_ACCESS_REMOTE_WRITE,
                                           .comp_mask = RDMASHIM_REG_MR_ADDR,
                                           .addr = memory.at()}),
                    {"bad_access_flags"}));
  EXPECT_TRUE(fails(pair.rig.pd.reg_mr_ex({.length = kPage, .comp_mask = RDMASHIM_REG_MR_FD}),
                    {"bad_request", kApplication, EINVAL, "comp_mask"}));
}

TEST(ShimRegMrEx, NamesTheLayerThatLacksTheNewerCall) {
  const Rig rig({.forbid = "registration.legacy"});
  const Mapping memory(kPage);
  EXPECT_TRUE(
      fails(rig.pd.reg_mr_ex({.length = kPage, .comp_mask = RDMASHIM_REG_MR_ADDR, .addr = memory.at()}),
            {.reason = "not_supported",
             .layer = cell().rdma_core >= 59 ? std::nullopt : std::optional(kLibrary),
             .code = EOPNOTSUPP}));
}

TEST(ShimRegMrEx, WorksUnderThePreloadWhereTheProviderLacksIt) {
  if (cell().rdma_core < 59) GTEST_SKIP() << "this libibverbs has no ibv_reg_mr_ex";
  EXPECT_THAT(run({{built("subject"), "extended_region"}}).out,
              testing::StartsWith("region: null, errno 95"));
  EXPECT_THAT(run({{built("rdmashim"), "run", "--", built("subject"), "extended_region"}}).out,
              testing::StartsWith("region: object"));
}

TEST(ShimNewerVerbs, DeviceMemoryAndXrcAreNamedAsMissing) {
  const Rig rig;
  EXPECT_TRUE(fails(rig.device.alloc_dm({.length = 64}), {.reason = "not_supported", .words = {"dm.alloc"}}));
  EXPECT_TRUE(fails(rig.device.open_xrcd({IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT}),
                    {.reason = "not_supported", .words = {"qp.xrc"}}));
}

TEST(ShimNewerVerbs, TheExtendedCallMakesABasicSrqOnEveryRelease) {
  const Rig rig;
  ibv_srq_init_attr_ex request{.attr = {.max_wr = 4, .max_sge = 1}};
  const Srq srq = rig.pd.create_srq_ex(request).value();
  EXPECT_GE(srq.query().value().max_wr, 4);
  request.attr.max_wr = 1 << 30;
  EXPECT_TRUE(fails(rig.pd.create_srq_ex(request), {.reason = "over_device_limit", .field = "attr.max_wr"}));
  EXPECT_EQ(request.attr.max_wr, 1 << 30);
}

TEST(ShimPartitions, TheDefaultIsFoundByValueAndAnotherIsMissing) {
  if (cell().siw()) GTEST_SKIP() << "iWARP has no partitions";
  PairShape shape;
  shape.connection.pkey = 0x7fff;
  const Pair pair(shape);
  EXPECT_TRUE(pair.writes());
  EXPECT_EQ(pair.rig.device.find_pkey(1, 0xffff).value(), 0);
  EXPECT_TRUE(fails(pair.rig.device.find_pkey(1, 0x8002), {.reason = "pkey_missing", .words = {"0xffff"}}));
}

}  // namespace
}  // namespace rdmashim::test
