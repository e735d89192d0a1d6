// Why a queue could not be created, changed or destroyed, and why an address was refused.
#include "tests/guest/isolation.hpp"
#include "tests/guest/qp_transitions.hpp"
#include "tests/guest/shim_rig.hpp"

#include <cstring>

namespace rdmashim::test {
namespace {

using testing::HasSubstr;

class ShimQueues : public testing::Test, protected Rig {
 protected:
  Expected<Qp> qp_with(const ibv_qp_cap& cap) const {
    ibv_qp_init_attr_ex request = small_qp();
    request.cap = cap;
    return pd.create_qp(request);
  }
  Expected<Srq> srq_with(const ibv_srq_attr& attr) const {
    ibv_srq_init_attr request{.attr = attr};
    return pd.create_srq(request);
  }
  static Cause over(const char* field, std::uint32_t most) {
    return {"over_device_limit", kDriver, EINVAL, field, most + 1, most, {std::to_string(most)}};
  }
};

TEST_F(ShimQueues, EachCapacityOfAQpIsNamedWithItsLimit) {
  const auto depth = static_cast<std::uint32_t>(limits().max_qp_wr);
  const auto sges = static_cast<std::uint32_t>(limits().max_sge);
  EXPECT_TRUE(fails(qp_with({depth + 1, 1, 1, 1}), over("cap.max_send_wr", depth)));
  EXPECT_TRUE(fails(qp_with({1, depth + 1, 1, 1}), over("cap.max_recv_wr", depth)));
  EXPECT_TRUE(fails(qp_with({1, 1, sges + 1, 1}), over("cap.max_send_sge", sges)));
  EXPECT_TRUE(fails(qp_with({1, 1, 1, sges + 1}), over("cap.max_recv_sge", sges)));
  EXPECT_TRUE(fails(
      qp_with({1, 1, 1, 1, 1024}),
      {"inline_too_large", kDriver, EINVAL, "cap.max_inline_data", 1024, inline_limit(), {"limits.clamp"}}));
}

TEST_F(ShimQueues, CapacitiesThatAreTooLargeOnlyTogetherAreNamedAsSuch) {
  const auto depth = static_cast<std::uint32_t>(limits().max_qp_wr);
  const auto sges = static_cast<std::uint32_t>(limits().max_sge);
  // With a million requests the queue is larger than the guest's memory.
  const auto qp = qp_with({depth, depth, sges, sges});
  EXPECT_TRUE(depth < 1 << 20 ? succeeds(qp)
                              : fails(qp, {"queue_too_large", kDriver, ENOMEM, "cap", {}, {}, {"together"}}));
}

TEST_F(ShimQueues, ASendQueueOfNoRequestsIsNamedWhereItIsRefused) {
  const auto qp = qp_with({0, 1, 1, 1});
  EXPECT_TRUE(cell().rxe()
                  ? succeeds(qp)
                  : fails(qp, {"value_out_of_range", kApplication, EINVAL, "cap.max_send_wr", 0, 1}));
}

TEST_F(ShimQueues, AQpTypeThatTheDeviceLacksIsUnsupported) {
  // rxe in 5.10 creates a QP of any type that the library lets through.
  if (cell().kernel_from(5, 11) || cell().rdma_core > 28) {
    EXPECT_TRUE(fails(pd.create_qp(small_qp(cell().siw() ? IBV_QPT_UD : IBV_QPT_XRC_SEND)),
                      {.reason = "not_supported", .field = "qp_type"}));
  }
  EXPECT_TRUE(fails(pd.create_qp(small_qp(static_cast<ibv_qp_type>(77))),
                    {.reason = "value_out_of_range", .field = "qp_type", .asked = 77}));
}

TEST_F(ShimQueues, AMissingPartOfAQpIsNamed) {
  ibv_qp_init_attr_ex request = small_qp();
  request.send_cq = nullptr;
  EXPECT_TRUE(fails(pd.create_qp(request), {"bad_request", kApplication, {}, "send_cq"}));
  request = small_qp();
  request.recv_cq = nullptr;
  EXPECT_TRUE(fails(pd.create_qp(request), {"bad_request", kApplication, {}, "recv_cq"}));
}

TEST_F(ShimQueues, EachFieldOfACqIsNamedWithItsLimit) {
  const auto most = static_cast<std::uint32_t>(limits().max_cqe);
  const auto vectors = static_cast<std::uint32_t>(device.context()->num_comp_vectors);
  EXPECT_EQ(most == 32767, cell().rxe());
  EXPECT_TRUE(fails(device.create_cq(most + 1), over("cqe", most)));
  EXPECT_TRUE(fails(device.create_cq(0), {"value_out_of_range", kApplication, EINVAL, "cqe", 0, 1}));
  EXPECT_TRUE(fails(device.create_cq({.cqe = 1, .comp_vector = vectors}),
                    {"value_out_of_range", kApplication, EINVAL, "comp_vector", vectors, vectors - 1}));
}

TEST_F(ShimQueues, ResizingACqTakesItsCodeFromTheReturnValue) {
  errno = 0;
  EXPECT_TRUE(fails(cq.resize(32768),
                    cell().rxe() ? over("cqe", 32767) : Cause{"not_supported", kProvider, EOPNOTSUPP}));
}

TEST_F(ShimQueues, EachFieldOfAnSrqIsNamedWithItsLimit) {
  const auto depth = static_cast<std::uint32_t>(limits().max_srq_wr);
  const auto sges = static_cast<std::uint32_t>(limits().max_srq_sge);
  EXPECT_TRUE(fails(srq_with({depth + 1, 1}), over("attr.max_wr", depth)));
  EXPECT_TRUE(fails(srq_with({1, sges + 1}), over("attr.max_sge", sges)));
  EXPECT_TRUE(fails(srq_with({0, 1}), {"value_out_of_range", kApplication, EINVAL, "attr.max_wr", 0, 1}));
  const auto armed = srq_with({4, 1, 9});
  EXPECT_TRUE(cell().rxe()
                  ? succeeds(armed)
                  : fails(armed, {"value_out_of_range", kApplication, EINVAL, "attr.srq_limit", 9, 4}));
}

TEST_F(ShimQueues, EachChangeToAnSrqIsNamedWithItsLimit) {
  const auto depth = static_cast<std::uint32_t>(limits().max_srq_wr);
  Srq srq = srq_with({8, 1}).value();
  EXPECT_TRUE(fails(srq.modify({.srq_limit = 100}, IBV_SRQ_LIMIT),
                    {"value_out_of_range", kApplication, EINVAL, "srq_limit", 100,
                     cell().rxe() ? std::optional(srq.query().value().max_wr) : std::nullopt}));
  EXPECT_TRUE(
      fails(srq.modify({.max_wr = depth + 1}, IBV_SRQ_MAX_WR),
            cell().rxe() ? over("max_wr", depth) : Cause{"not_supported", kDriver, EOPNOTSUPP, "max_wr"}));
}

TEST_F(ShimQueues, AnSrqCannotShrinkBelowItsLimit) {
  if (cell().siw()) GTEST_SKIP() << "siw cannot resize an SRQ";
  Srq srq = srq_with({8, 1}).value();
  ASSERT_TRUE(succeeds(srq.modify({.srq_limit = 6}, IBV_SRQ_LIMIT)));
  EXPECT_TRUE(fails(srq.modify({.max_wr = 2}, IBV_SRQ_MAX_WR),
                    {"value_out_of_range", kApplication, EINVAL, "max_wr", 2, 6, {"srq_limit"}}));
}

TEST_F(ShimQueues, AWindowIsUnsupportedWhereALayerLacksIt) {
  for (const ibv_mw_type type : {IBV_MW_TYPE_1, IBV_MW_TYPE_2}) {
    const auto window = pd.alloc_mw(type);
    EXPECT_TRUE(has_windows() ? succeeds(window)
                              : fails(window, {.reason = "not_supported", .words = {"mw.type"}}));
  }
}

TEST_F(ShimQueues, AnObjectInUseSaysWhatHoldsItAndCanBeDestroyedLater) {
  Channel channel = device.create_channel().value();
  Cq reporting = device.create_cq(4, channel.get()).value();
  Srq srq = srq_with({4, 1}).value();
  ibv_qp_init_attr_ex request = small_qp();
  request.send_cq = reporting.get();
  request.srq = srq.get();
  Qp qp = pd.create_qp(request).value();
  const auto held_by = [](const char* holder) {
    return Cause{"object_in_use", kApplication, EBUSY, {}, {}, {}, {holder}};
  };
  EXPECT_TRUE(fails(pd.destroy(), held_by("QP")));
  EXPECT_TRUE(fails(srq.destroy(), held_by("QP")));
  EXPECT_TRUE(fails(reporting.destroy(), held_by("QP")));
  EXPECT_TRUE(fails(channel.destroy(), held_by("CQ")));
  EXPECT_TRUE(qp.destroy() && srq.destroy() && reporting.destroy() && channel.destroy() && pd.destroy());
}

TEST_F(ShimQueues, AQueryOfAPortThatDoesNotExistNamesIt) {
  EXPECT_TRUE(fails(device.query_port(2), {"bad_port", kApplication, EINVAL, "port_num", 2, 1}));
  EXPECT_TRUE(fails(device.gids(2), {.reason = "bad_port", .asked = 2, .allowed = 1}));
  EXPECT_TRUE(
      fails(device.choose_port({.address = "203.0.113.0/24"}), {.reason = "no_address", .layer = kHost}));
}

TEST_F(ShimQueues, AQueryOfAKeyThatDoesNotExistNamesIt) {
  if (cell().siw()) GTEST_SKIP() << "siw has no P_Key table";
  EXPECT_TRUE(fails(device.pkey(1, 500), {.reason = "value_out_of_range", .field = "index", .asked = 500}));
}

TEST_F(ShimQueues, OnlyIwarpNeedsLibrdmacmToConnect) {
  Qp qp = create_qp();
  const auto prepared = qp.prepare();
  ASSERT_TRUE(cell().rxe() ? succeeds(prepared) : fails(prepared, {"needs_rdmacm", kDriver}));
}

TEST_F(ShimQueues, AnIwarpQpCannotBeTakenToRtsByHand) {
  if (cell().rxe()) GTEST_SKIP() << "rxe is no iWARP driver";
  EXPECT_TRUE(fails(create_qp().modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE),
                    {"needs_rdmacm", kDriver, EINVAL, "qp_state"}));
}

// Old providers look the GID up themselves, and give a code of their own or none.
Cause for_a_handle(Cause cause) {
  if (cell().rdma_core < 44) cause.code.reset();
  return cause;
}

class ShimModify : public testing::Test, protected Rig {
 protected:
  void SetUp() override {
    if (cell().siw()) GTEST_SKIP() << "siw has no table of transitions, and no addresses";
  }

  Qp qp_in(ibv_qp_state state, ibv_qp_type type = IBV_QPT_RC) const {
    Qp qp = create_qp(type);
    need_success(bring_to(qp.get(), state, valid), "ibv_modify_qp");
    return qp;
  }

  // The next step of an RC QP, with `valid` as `spoil` leaves it.
  Expected<> step_to(ibv_qp_state to, const std::function<void(ibv_qp_attr&)>& spoil,
                     unsigned extra = 0) const {
    const auto step =
        std::ranges::find_if(transitions(), [&](const Transition& row) { return row.to == to; });
    ibv_qp_attr attr = valid;
    attr.qp_state = to;
    spoil(attr);
    return qp_in(step->from).modify(attr, static_cast<int>(IBV_QP_STATE | step->required | extra));
  }

  // As a QP's path, and as an address handle.
  void expect_refused(const ibv_ah_attr& address, Cause cause) const {
    EXPECT_TRUE(fails(pd.create_ah(address), for_a_handle(cause)));
    cause.field = "ah_attr." + cause.field.value_or("");
    EXPECT_TRUE(fails(step_to(IBV_QPS_RTR, [&](ibv_qp_attr& attr) { attr.ah_attr = address; }), cause));
  }

  ibv_qp_attr valid = valid_attributes(Device(device.context()), 0x99);
};

const Words kStates{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
const Words kBitNames{"STATE",
                      "CUR_STATE",
                      "EN_SQD_ASYNC_NOTIFY",
                      "ACCESS_FLAGS",
                      "PKEY_INDEX",
                      "PORT",
                      "QKEY",
                      "AV",
                      "PATH_MTU",
                      "TIMEOUT",
                      "RETRY_CNT",
                      "RNR_RETRY",
                      "RQ_PSN",
                      "MAX_QP_RD_ATOMIC",
                      "ALT_PATH",
                      "MIN_RNR_TIMER",
                      "SQ_PSN",
                      "MAX_DEST_RD_ATOMIC",
                      "PATH_MIG_STATE",
                      "CAP",
                      "DEST_QPN"};

TEST_F(ShimModify, EveryMissingAndEveryIllegalBitOfEveryTransitionIsNamed) {
  for (const Transition& step : transitions()) {
    const std::string name = kStates[step.from] + "->" + kStates[step.to];
    SCOPED_TRACE(name + " of type " + std::to_string(step.type));
    Qp qp = qp_in(step.from, step.type);
    valid.cur_qp_state = step.from;
    valid.qp_state = step.to;
    const unsigned right = IBV_QP_STATE | step.required;
    for (unsigned bit = 1; bit < kBitNames.size(); ++bit) {
      if ((step.optional >> bit & 1) != 0) continue;
      const unsigned mask = right ^ 1U << bit;
      ASSERT_TRUE(fails(qp.modify(valid, static_cast<int>(mask)),
                        {mask < right ? "mask_bits_missing" : "mask_bits_illegal",
                         kApplication,
                         EINVAL,
                         "attr_mask",
                         mask,
                         right,
                         {kBitNames[bit], name}}));
    }
    EXPECT_TRUE(succeeds(qp.modify(valid, static_cast<int>(right))));
  }
}

TEST_F(ShimModify, EveryTransitionThatDoesNotExistIsNamed) {
  for (const ibv_qp_state from : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD}) {
    Qp qp = qp_in(from);
    for (const ibv_qp_state to : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_SQE}) {
      const auto is_it = [&](const Transition& row) { return row.from == from && row.to == to; };
      if (std::ranges::any_of(transitions(), is_it)) continue;
      EXPECT_TRUE(fails(qp.modify({.qp_state = to}, IBV_QP_STATE), {"illegal_transition",
                                                                    kApplication,
                                                                    EINVAL,
                                                                    "qp_state",
                                                                    to,
                                                                    {},
                                                                    {kStates[from] + "->" + kStates[to]}}));
    }
  }
}

TEST_F(ShimModify, EachValueThatTheDriverRefusesIsNamedWithItsRange) {
  const auto depth = static_cast<std::uint8_t>(limits().max_qp_init_rd_atom);
  EXPECT_TRUE(fails(step_to(IBV_QPS_INIT, [](auto& attr) { attr.port_num = 2; }),
                    {"bad_port", kApplication, EINVAL, "port_num", 2, 1}));
  EXPECT_TRUE(fails(step_to(IBV_QPS_INIT, [](auto& attr) { attr.qp_state = static_cast<ibv_qp_state>(7); }),
                    {"value_out_of_range", kApplication, EINVAL, "qp_state", 7, IBV_QPS_ERR}));
  EXPECT_TRUE(fails(step_to(IBV_QPS_RTR, [](auto& attr) { attr.path_mtu = static_cast<ibv_mtu>(6); }),
                    {"value_out_of_range", kApplication, EINVAL, "path_mtu", 6, IBV_MTU_4096}));
  EXPECT_TRUE(fails(step_to(IBV_QPS_RTS, [](auto& attr) { attr.timeout = 32; }),
                    {"value_out_of_range", kApplication, EINVAL, "timeout", 32, 31}));
  EXPECT_TRUE(fails(step_to(IBV_QPS_RTS, [&](auto& attr) { attr.max_rd_atomic = depth + 1; }),
                    {"over_device_limit", kDriver, EINVAL, "max_rd_atomic", depth + 1, depth}));
  const auto flagged = step_to(IBV_QPS_INIT, [](auto& attr) { attr.qp_access_flags = 1 << 15; });
  EXPECT_TRUE(cell().kernel_from(6, 12)
                  ? fails(flagged, {"bad_access_flags", kApplication, EINVAL, "qp_access_flags", 1 << 15, 0})
                  : succeeds(flagged));
}

TEST_F(ShimModify, AValueThatTheDriverLetsThroughIsNotBlamedForAnother) {
  const auto spoil = [](ibv_qp_attr& attr) {
    attr.retry_cnt = 20;
    attr.timeout = 32;
  };
  EXPECT_TRUE(fails(step_to(IBV_QPS_RTS, spoil), {.reason = "value_out_of_range", .field = "timeout"}));
  EXPECT_TRUE(succeeds(step_to(IBV_QPS_RTS, [](auto& attr) { attr.retry_cnt = 20; })));
}

TEST_F(ShimModify, BitsThatTheKernelCannotUseAreUnsupported) {
  const auto unspoilt = [](ibv_qp_attr&) {};
  EXPECT_TRUE(
      fails(step_to(IBV_QPS_RTR, unspoilt, IBV_QP_ALT_PATH),
            {"mask_bits_unsupported", kKernel, EINVAL, "attr_mask", {}, {}, {"ALT_PATH", "InfiniBand"}}));
  EXPECT_TRUE(fails(step_to(IBV_QPS_RTR, unspoilt, 1 << 21),
                    {"mask_bits_unsupported", kKernel, EOPNOTSUPP, "attr_mask", {}, {}, {"bit21"}}));
  EXPECT_TRUE(
      fails(step_to(IBV_QPS_RTR, unspoilt, 1 << 27),
            {"mask_bits_unsupported", kLibrary, EOPNOTSUPP, "attr_mask", {}, {}, {"bit27", "kernel"}}));
}

TEST_F(ShimModify, OnlyAUdQpJoinsAGroupAndOnlyAMulticastOne) {
  const ibv_gid group = gid_of("ff0e::1234");
  EXPECT_TRUE(fails(qp_in(IBV_QPS_INIT).attach(group, 0), {"bad_request", kApplication, EINVAL, "qp_type"}));
  Qp qp = qp_in(IBV_QPS_RTS, IBV_QPT_UD);
  EXPECT_TRUE(fails(qp.attach(gid_of(cell().address), 0), {"bad_request", kApplication, EINVAL, "gid"}));
  EXPECT_TRUE(
      fails(qp.detach(group, 0), {"bad_request", kApplication, EINVAL, "gid", {}, {}, {"not attached"}}));
  ASSERT_TRUE(succeeds(qp.attach(group, 0)));
  EXPECT_TRUE(fails(qp.destroy(), {"object_in_use", kApplication, EBUSY, {}, {}, {}, {"multicast"}}));
  EXPECT_TRUE(succeeds(qp.detach(group, 0)));
}

class ShimAddress : public ShimModify {
 protected:
  ibv_ah_attr address = valid.ah_attr;
};

TEST_F(ShimAddress, RoceNeedsAGrh) {
  address.is_global = 0;
  expect_refused(
      address,
      {"grh_required", kApplication, EINVAL, "is_global", 0, 1, {"RoCE needs a GRH", cell().address}});
}

TEST_F(ShimAddress, APortThatDoesNotExistIsNamed) {
  address.port_num = 2;
  expect_refused(address, {"bad_port", kApplication, EINVAL, "port_num", 2, 1});
}

TEST_F(ShimAddress, AnEmptySlotIsNamedBesideTheUsableOnes) {
  address.grh.sgid_index = 9;
  expect_refused(address,
                 {"gid_slot_empty", kApplication, ENODATA, "grh.sgid_index", 9, {}, {cell().address}});
}

TEST_F(ShimAddress, MixedFamiliesNameTheIndexThatMatches) {
  address.grh.sgid_index = 0;
  expect_refused(address, {"gid_family_mismatch",
                           kApplication,
                           EINVAL,
                           "grh.sgid_index",
                           0,
                           valid.ah_attr.grh.sgid_index,
                           {"IPv4"}});
}

TEST_F(ShimAddress, ADestinationOfZerosIsNamed) {
  address.grh.dgid = {};
  expect_refused(address, {"bad_request", kApplication, EINVAL, "grh.dgid", {}, {}, {"zeros"}});
}

// The guest's link ends in the guest, so nobody can have this address.
TEST_F(ShimAddress, APeerThatDoesNotAnswerMayBeRetried) {
  const auto reached = step_to(IBV_QPS_RTR, [](auto& attr) { attr.ah_attr.grh.dgid = gid_of("192.0.2.9"); });
  ASSERT_TRUE(fails(
      reached,
      {"peer_unresolved", kFabric, ETIMEDOUT, "ah_attr.grh.dgid", {}, {}, {"192.0.2.9", cell().netdev}}));
  EXPECT_EQ(reached.error().status, RDMASHIM_ERR_RETRY);
}

TEST_F(ShimAddress, ATruncatedOrMismatchedEndpointIsRefusedAndTheQpCanStillConnect) {
  Qp qp = create_qp();
  const rdmashim_endpoint self = qp.prepare().value();
  EXPECT_TRUE(fails(qp.connect(self.bytes, 10), {"bad_endpoint", kApplication}));
  EXPECT_TRUE(fails(qp.connect(create_qp(IBV_QPT_UC).prepare().value()),
                    {"endpoint_mismatch", kApplication, {}, "qp_type"}));
  EXPECT_TRUE(succeeds(qp.connect(self)));
}

TEST_F(ShimAddress, ConnectingFindsAGidThatCameBackAtAnotherIndex) {
  const SecondDevice second;
  const Rig rig(v1::Device::open(second.name().c_str()).value());
  const auto index_now = [&] {
    const auto port = rig.device.choose_port({.address = "198.51.100.1"});
    return port ? static_cast<int>(port->gid.index) : -1;
  };
  ASSERT_TRUE(eventually([&] { return index_now() >= 0; }));
  const int before = index_now();
  const ibv_ah_attr stale = rig.own_address();
  Qp holder = rig.create_qp();
  holder.connect(holder.prepare().value()).value();
  Qp late = rig.create_qp();
  const rdmashim_endpoint described = late.prepare().value();

  must_run({"ip", "address", "delete", "198.51.100.1/24", "dev", "second0"});
  ASSERT_TRUE(eventually([&] { return index_now() < 0; }));
  EXPECT_TRUE(fails(late.connect(described), {.reason = "no_address", .words = {"198.51.100.1"}}));
  must_run({"ip", "address", "add", "198.51.100.1/24", "dev", "second0"});
  ASSERT_TRUE(eventually([&] { return index_now() >= 0; }));

  EXPECT_NE(index_now(), before);
  EXPECT_TRUE(fails(rig.pd.create_ah(stale),
                    for_a_handle({"gid_slot_empty", kApplication, ENODATA, "grh.sgid_index", before})));
  EXPECT_TRUE(succeeds(late.connect(described)));
  EXPECT_EQ(late.query(IBV_QP_AV).value().ah_attr.grh.sgid_index, index_now());
  EXPECT_TRUE(fails(rig.device.next_event(5000).value().value().check(),
                    {.reason = "address_changed", .field = "port", .asked = 1}));
}

TEST_F(ShimAddress, EachNewConnectionTakesTheBestAddressOfItsMoment) {
  const SecondDevice second;
  const Rig rig(v1::Device::open(second.name().c_str()).value());
  const auto takes_ipv4 = [&] {
    Qp qp = rig.create_qp();
    const auto own = qp.prepare();
    return own && std::memcmp(&own->bytes[24], gid_of("::ffff:198.51.100.1").raw, 16) == 0;
  };
  ASSERT_TRUE(eventually(takes_ipv4));
  must_run({"ip", "address", "delete", "198.51.100.1/24", "dev", "second0"});
  EXPECT_TRUE(eventually([&] { return !takes_ipv4(); }));
  must_run({"ip", "address", "add", "198.51.100.1/24", "dev", "second0"});
  EXPECT_TRUE(eventually(takes_ipv4));
}

TEST_F(ShimAddress, ATimeOutNamesAPortThatHasGoneDown) {
  const SecondDevice second;
  ASSERT_TRUE(
      eventually([&] { return v1::Device::open(second.name().c_str()).value().choose_port().has_value(); }));
  const Pair pair({.device = second.name()});
  second.take_link_down();
  ASSERT_TRUE(eventually([&] { return pair.rig.device.query_port(1).value().state != IBV_PORT_ACTIVE; }));
  EXPECT_TRUE(fails(pair.rig.device.check({.status = IBV_WC_RETRY_EXC_ERR}, pair.requester.qp.get()),
                    {.reason = "peer_not_answering", .words = {"port 1 is not active"}}));
}

TEST_F(ShimAddress, ADeviceThatIsDownIsPassedOverAndListed) {
  const SecondDevice second;
  const v1::Device down = v1::Device::open(second.name().c_str()).value();
  ASSERT_TRUE(eventually([&] { return down.choose_port().has_value(); }));
  second.take_link_down();
  ASSERT_TRUE(eventually([&] { return down.query_port(1).value().state != IBV_PORT_ACTIVE; }));
  EXPECT_TRUE(fails(down.choose_port(), {"port_down", kFabric}));

  const v1::Device chosen = v1::Device::open().value();
  EXPECT_EQ(chosen.name(), cell().device);
  EXPECT_THAT(chosen.choose_port().value().skipped, HasSubstr(second.name()));

  EXPECT_TRUE(eventually([&] {
    const auto event = down.next_event(0).value();
    return event && (*event)->event_type == IBV_EVENT_PORT_ERR &&
           fails(event->check(), {"port_down", kFabric, 0, "port", 1});
  }));
}

}  // namespace
}  // namespace rdmashim::test
