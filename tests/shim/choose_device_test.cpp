// Which device is opened: the default order, selectors, RDMASHIM_DEVICE, and other network namespaces.
#include <rdmashim/rdmashim.hpp>

#include "tests/probes/probed_host.hpp"
#include "tests/shim/rig.hpp"

namespace rdmashim::fake {
namespace {

// mlx5_0 to mlx5_7, each with an interface railN and the address 10.0.N.1.
Host eight_rails() {
  Host host;
  for (int rail = 0; rail < 8; ++rail) {
    const std::string number = std::to_string(rail);
    const Name netdev = ("rail" + number).c_str();
    Port& port = host.devices.emplace_back(("mlx5_" + number).c_str(), drivers::mlx5_roce()).port(1);
    port.gid_slots = 48;
    port.gids = {gid(("fe80::1:" + number).c_str(), IBV_GID_TYPE_ROCE_V2, netdev),
                 gid(("::ffff:10.0." + number + ".1").c_str(), IBV_GID_TYPE_ROCE_V2, netdev)};
  }
  return host;
}

Gid foreign_gid(const std::string& address, Name netdev) {
  Gid entry = gid(address.c_str(), IBV_GID_TYPE_ROCE_V2, netdev);
  entry.foreign = true;
  return entry;
}

// Seen from a pod whose net1 is on mlx5_5, in slots 44 and 45. Earlier pods have a net1 there too, and some
// have left.
Host pod_on_rail_five(bool ofed, int release) {
  Host host = eight_rails();
  host.library.release = release;
  host.hides_foreign_gids = ofed;
  for (Device& device : host.devices) device.port(1).gids[0].foreign = device.port(1).gids[1].foreign = true;
  auto& slots = host.devices[5].port(1).gids;
  for (int slot = 2; slot < 20; ++slot)
    slots[slot] = foreign_gid("::ffff:10.0.5." + std::to_string(slot), "net1");
  slots[44] = gid("fe80::44", IBV_GID_TYPE_ROCE_V2, "net1");
  slots[45] = gid("::ffff:10.0.5.45", IBV_GID_TYPE_ROCE_V2, "net1");
  return host;
}

// In this process every release exports the query of the GID table. Without it, GIDs come from sysfs.
constexpr Fault kNoTableQuery{.verb = Verb::query_gid, .error = EOPNOTSUPP};

class ChoosingADevice : public testing::Test {
 protected:
  void use(const Host& description) {
    host.reset();
    host.emplace(description).activate();
  }

  // The name, or the reason why there is none.
  static std::string opened(const rdmashim_wish& wish = {}, const char* name = nullptr) {
    const auto device = v1::Device::open_matching(wish, {}, name);
    return device ? device->name() : error().reason;
  }

  static rdmashim_status try_open(const rdmashim_wish& wish = {}) {
    rdmashim_device* device = nullptr;
    const rdmashim_status status = rdmashim_open_matching(nullptr, &wish, nullptr, &device);
    rdmashim_close(device);
    return status;
  }

  // The port and the last byte of the GID that a QP gets by default.
  static std::pair<int, int> prepared_on(const v1::Device& device) {
    const Pd pd = device.alloc_pd().value();
    const Cq cq = device.create_cq(4).value();
    Qp qp =
        pd.create_qp({.send_cq = cq.get(), .recv_cq = cq.get(), .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC})
            .value();
    const rdmashim_endpoint own = qp.prepare().value();
    qp.connect(own).value();
    return {own.bytes[7], own.bytes[39]};
  }

  std::optional<FakeHost> host;
};

TEST_F(ChoosingADevice, EachCriterionOutweighsAllThoseAfterIt) {
  const auto device = [](const Driver& driver, int lanes, bool ipv4 = true) {
    Device made("", driver);
    made.port(1).lanes = lanes;
    if (!ipv4) made.port(1).gids[1] = {};
    return made;
  };
  Device down = device(drivers::mlx5_ib(), 8);
  down.port(1).state = IBV_PORT_DOWN;
  const std::vector<Device> best_first{device(drivers::mlx5_roce(), 8),
                                       device(drivers::mlx5_roce(), 8, false),
                                       device(drivers::mlx5_ib(), 4),
                                       device(drivers::mlx5_roce(), 1, false),
                                       device(drivers::efa(), 8),
                                       device(drivers::irdma_iwarp(), 1),
                                       device(drivers::rxe(), 4),
                                       device(drivers::siw(), 8),
                                       down};
  // Between equals the first name would win, so the best has the last.
  for (std::size_t count = best_first.size(); count > 0; --count) {
    Host description{.devices = {best_first.rbegin(), best_first.rbegin() + static_cast<long>(count)}};
    for (std::size_t i = 0; i < count; ++i) description.devices[i].name = ("dev" + std::to_string(i)).c_str();
    use(description);
    EXPECT_EQ(opened(), description.devices.back().name.view());
    EXPECT_EQ(host->calls(Verb::open_device), 1);
  }
}

TEST_F(ChoosingADevice, SoftIwarpOnAFastCardIsStillSoftware) {
  Host description{.devices = {{"a", drivers::siw()}, {"b", drivers::irdma_iwarp()}}};
  description.devices[0].driver.module = "mlx5_core";
  description.devices[0].port(1).lanes = 8;
  use(description);
  EXPECT_EQ(opened(), "b");
}

TEST_F(ChoosingADevice, BetweenEqualsTakesTheFirstNameWhateverTheOrderOfTheList) {
  use({.devices = {
           {"mlx5_10", drivers::mlx5_ib()}, {"mlx5_2", drivers::mlx5_ib()}, {"mlx5_3", drivers::mlx5_ib()}}});
  EXPECT_EQ(opened(), "mlx5_2");
}

TEST_F(ChoosingADevice, UsesThePortThatItWasChosenFor) {
  Host description{.devices = {{"a", drivers::mlx5_roce()}, {"b", drivers::mlx5_roce(), 2}}};
  description.devices[1].port(2).lanes = 8;
  use(description);
  const v1::Device device = v1::Device::open().value();
  EXPECT_STREQ(device.name(), "b");
  EXPECT_EQ(prepared_on(device).first, 2);
}

TEST_F(ChoosingADevice, ASelectorFindsTheRailAndOpensNoOther) {
  use(eight_rails());
  EXPECT_EQ(opened({.netdev = "rail6"}), "mlx5_6");
  EXPECT_EQ(host->calls(Verb::open_device), 1);
  EXPECT_EQ(opened({.address = "10.0.2.0/23"}), "mlx5_2");
  EXPECT_EQ(opened({.address = "10.0.2.0/23"}, "mlx5_3"), "mlx5_3");
  EXPECT_EQ(opened({.address = "10.0.2.0/23"}, "mlx5_4"), "no_address");
  EXPECT_EQ(opened({.port = 1}, "mlx5_9"), "unknown_name");
  EXPECT_FAILS(try_open({.address = "10.1.0.0/16"}), "no_address", "", "10.0.7.1");
  EXPECT_FAILS(try_open({.port = 2}), "bad_port", "port 2 1");
  EXPECT_FAILS(try_open({.address = "rail6"}), "bad_argument", "address");
}

TEST_F(ChoosingADevice, TheSelectorIsCopiedAndBecomesTheDefault) {
  Host description = eight_rails();
  description.devices[3].port(1).gids[40] = gid("2001:db8::9", IBV_GID_TYPE_ROCE_V2, "rail3.5");
  use(description);
  std::string netdev = "rail3.5";
  const v1::Device device = v1::Device::open_matching({.netdev = netdev.c_str()}).value();
  netdev = "changed";
  EXPECT_STREQ(device.name(), "mlx5_3");
  for (int again = 0; again < 2; ++again) EXPECT_EQ(prepared_on(device), std::pair(1, 9));
  EXPECT_EQ(device.choose_port().value().gid.index, 40);
  EXPECT_EQ(device.choose_port({.address = "0.0.0.0/0"}).value().gid.index, 1);
}

TEST_F(ChoosingADevice, TheOperatorsListLimitsTheChoice) {
  Host description = eight_rails();
  description.devices[4].port(1).state = IBV_PORT_DOWN;
  use(description);
  for (const auto& [setting, name] : {std::pair("", "mlx5_0"),
                                      {"mlx5_3", "mlx5_3"},
                                      {"mlx5_3:1", "mlx5_3"},
                                      {"mlx5_4", "mlx5_4"},
                                      {"mlx5_4:1,mlx5_7:1,mlx5_6:1", "mlx5_7"},
                                      {" mlx5_9, mlx5_2,\n", "mlx5_2"}}) {
    const Setting variable("RDMASHIM_DEVICE", setting);
    EXPECT_EQ(opened(), name) << setting;
  }
  const Setting variable("RDMASHIM_DEVICE", "mlx5_9,mlx5_2,mlx5_3");
  EXPECT_THAT(v1::Device::open().value().choose_port().value().skipped, testing::HasSubstr("mlx5_9"));
  EXPECT_EQ(opened({}, "mlx5_0"), "mlx5_0");
  EXPECT_EQ(opened({.netdev = "rail3"}), "mlx5_3");
  EXPECT_FAILS(try_open({.netdev = "rail0"}), "no_address", "", "RDMASHIM_DEVICE");
}

TEST_F(ChoosingADevice, TheOperatorsPortIsTheDefaultPort) {
  use({.devices = {{"dev0", drivers::mlx5_roce(), 2}}});
  for (const auto& [setting, port] : {std::pair("dev0:2", 2), {"dev0:2,dev0:1", 1}, {"dev0:2,dev0", 1}}) {
    const Setting variable("RDMASHIM_DEVICE", setting);
    const v1::Device device = v1::Device::open().value();
    EXPECT_EQ(prepared_on(device).first, port) << setting;
    EXPECT_EQ(device.choose_port({.address = "::/0"}).value().number, port) << setting;
  }
  const Setting variable("RDMASHIM_DEVICE", "dev0:2");
  EXPECT_FAILS(try_open({.port = 1}), "bad_port", "port", "RDMASHIM_DEVICE");
}

TEST_F(ChoosingADevice, ASettingThatCannotBeFollowedIsAnError) {
  use(eight_rails());
  for (const char* setting : {"^mlx5_0", "=mlx5_0", "all", "mlx5_*", ":1", "mlx5_0:", "mlx5_0:0",
                              "mlx5_0:256", "mlx5_1,mlx5_0:1:2"}) {
    const Setting variable("RDMASHIM_DEVICE", setting);
    EXPECT_FAILS(try_open(), "bad_argument", "RDMASHIM_DEVICE", "NAME:PORT") << setting;
    EXPECT_EQ(opened({}, "mlx5_0"), "mlx5_0");
  }
  for (const auto& [setting, reason] : {std::pair("mlx5", "unknown_name"), {"mlx5_0:2", "bad_port"}}) {
    const Setting variable("RDMASHIM_DEVICE", setting);
    EXPECT_FAILS(try_open(), reason, "", "RDMASHIM_DEVICE");
  }
}

TEST_F(ChoosingADevice, APodGetsItsOwnGidWhetherOrNotSysfsHidesTheOthers) {
  for (const auto& [ofed, release] : {std::pair(false, 28), {false, 65}, {true, 28}, {true, 65}}) {
    SCOPED_TRACE(testing::Message() << "OFED " << ofed << ", rdma-core " << release);
    host.reset();
    for (const char* level : {"kernel", "traffic"}) {
      const ProbedHost probed(pod_on_rail_five(ofed, release), level, {"--device", "mlx5_5"});
      std::vector<int> indexes;
      for (const auto& entry : probed.device().at("ports").at(0).at("gids"))
        indexes.push_back(entry.at("index"));
      EXPECT_THAT(indexes, testing::ElementsAre(44, 45));
      if (level == std::string("traffic")) probed.expect("supported", "qp_attr.av op.send");
    }
    use(pod_on_rail_five(ofed, release));
    if (release == 28) host->inject(kNoTableQuery);
    const v1::Device device = v1::Device::open().value();
    EXPECT_STREQ(device.name(), "mlx5_5");
    EXPECT_EQ(prepared_on(device), std::pair(1, 45));
    EXPECT_FALSE(v1::Device::open("mlx5_0").value().choose_port());
    EXPECT_STREQ(error().reason, "no_address");
  }
}

TEST_F(ChoosingADevice, AHiddenGidWithOurOwnAddressIsNotOurs) {
  Host description = pod_on_rail_five(true, 65);
  description.devices[5].port(1).gids[30] = foreign_gid("::ffff:10.0.5.45", "net1");
  use(description);
  EXPECT_EQ(v1::Device::open().value().choose_port().value().gid.index, 45);
}

TEST_F(ChoosingADevice, AnIwarpGidIsAMacEvenIfItStartsLikeALinkLocalAddress) {
  Host description{.devices = {{"a", drivers::siw()}, {"b", drivers::siw()}}};
  description.devices[0].port(1).gids[0] = foreign_gid("fe90:102:304::", "");
  description.devices[1].port(1).gids[0] = gid("fe90:102:305::", IBV_GID_TYPE_IB);
  use(description);
  const v1::Device device = v1::Device::open().value();
  EXPECT_STREQ(device.name(), "b");
  EXPECT_THAT(device.gids(1).value(), testing::SizeIs(1));
}

TEST(ForeignSourceGid, IsNamedAsTheCauseOfEnodev) {
  for (const auto& [release, reason] : {std::pair(65, "no_address"), {28, "gid_slot_empty"}}) {
    Rig rig(pod_on_rail_five(true, release));
    if (release == 28) rig.host.inject(kNoTableQuery);
    ibv_ah_attr address{.grh = {.sgid_index = 7, .hop_limit = 1}, .is_global = 1, .port_num = 1};
    std::ranges::copy(gid("::ffff:10.0.5.45").raw, address.grh.dgid.raw);
    ibv_ah* ah = nullptr;
    EXPECT_FAILS(rdmashim_create_ah(rig.device, rig.pd, &address, &ah), reason, "grh.sgid_index",
                 "another network namespace; port 1 has 44 ");
    EXPECT_EQ(error().code, ENODEV);
  }
}

}  // namespace
}  // namespace rdmashim::fake
