// One request and its reply, against agents that misbehave.
#include <sys/time.h>

#include <csignal>
#include <random>
#include <rdmashim/rdmashim.hpp>
#include <thread>

#include "tests/mad/fabric.hpp"

namespace rdmashim::fake::mad {
namespace {

using test::FailsWith;
using testing::HasSubstr;

constexpr std::uint8_t kPerf = RDMASHIM_MAD_PERF, kSa = RDMASHIM_MAD_SA, kBaseboard = RDMASHIM_MAD_BASEBOARD;
constexpr rdmashim_mad_request kCounters{.mgmt_class = kPerf, .attribute = 0x12, .lid = 5, .timeout_ms = 400};
constexpr Patch kSegmented{26, 1, 1};

// To LID 9, QP 77, on service level 6.
Answer redirection(int times, Patch more = {}) {
  return {
      .mgmt_class = kPerf,
      .times = times,
      .status = 2,
      .patches = {{{16, 2, kClassPortInfo}, {89, 1, 0x60}, {92, 2, 9}, {97, 3, 77}, {100, 4, 0x1234}, more}}};
}

class Calls : public Fabric {
 protected:
  rdmashim_status call(const rdmashim_mad_request& request = kCounters) const {
    rdmashim_mad_reply* reply = nullptr;
    const rdmashim_status status = rdmashim_mad_call(port.get(), &request, &reply);
    EXPECT_EQ(reply != nullptr, status == RDMASHIM_OK);
    rdmashim_mad_free_reply(reply);
    return status;
  }
  rdmashim_status call_answered(const Answer& how, const rdmashim_mad_request& request = kCounters) {
    world->answer_count = world->sent_count = 0;
    answer(how);
    return call(request);
  }
  static const rdmashim_error& error() { return *rdmashim_last_error(); }

  MadPort port = MadPort::open().value();
};

TEST_F(Calls, AGeneralServiceRequestGoesToQp1AndItsReplyHoldsTheAttribute) {
  answer({.mgmt_class = kPerf, .patches = {{{68, 4, 0xDEADBEEF}}}});
  const std::uint8_t select[] = {0, 2};
  const MadReply reply =
      port.call(
              {.mgmt_class = kPerf, .attribute = 0x12, .lid = 5, .modifier = 3, .data = select, .length = 2})
          .value();
  EXPECT_EQ(reply.size(), 192U);
  EXPECT_EQ(reply.number(4, 4), 0xDEADBEEF);
  EXPECT_EQ(reply.number(190, 4), std::nullopt);
  EXPECT_EQ(reply.number(SIZE_MAX, 2), std::nullopt);
  EXPECT_EQ(std::tuple(sent(0).lid, sent(0).qpn, sent(0).qkey), std::tuple(5, 1U, 0x80010000));
  EXPECT_EQ(sent(0).number(0, 4), 0x01040101U);
  EXPECT_EQ(sent(0).number(16, 8), 0x0012000000000003U);
  EXPECT_EQ(sent(0).number(64, 2), 2U);
}

TEST_F(Calls, APortThatInsistsOnAGrhGetsOneWhereTheGidIsKnown) {
  world->needs_grh = true;
  using Gid = std::array<std::uint8_t, 16>;
  ASSERT_EQ(call_answered({.mgmt_class = kPerf}, {.mgmt_class = kPerf, .attribute = 0x12}), RDMASHIM_OK);
  EXPECT_EQ(sent(0).gid, (Gid{0xFE, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 7}));
  ASSERT_EQ(call_answered({.mgmt_class = kSa}, {.mgmt_class = kSa, .attribute = kClassPortInfo}),
            RDMASHIM_OK);
  EXPECT_EQ(sent(0).gid, (Gid{0xFE, 0x80, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 2}));
  EXPECT_THAT(call_answered({.mgmt_class = kPerf}), FailsWith("bad_argument"));
  EXPECT_THAT(error().text, HasSubstr("LID 5 with no GRH"));
}

TEST_F(Calls, ACongestionLogStartsEarlierThanTheOtherAttributesOfItsClass) {
  answer({.mgmt_class = 0x21, .patches = {{{32, 1, 0xAA}, {64, 1, 0xBB}}}});
  const MadReply log = port.call({.mgmt_class = 0x21, .attribute = 0x13}).value();
  EXPECT_EQ(std::tuple(log.size(), log.number(0, 1)), std::tuple(224U, 0xAA));
  EXPECT_EQ(port.call({.mgmt_class = 0x21, .attribute = 0x11}).value().number(0, 1), 0xBB);
}

TEST_F(Calls, OnlyAMultiPathRecordMayBeAnsweredWithPathRecords) {
  const Answer paths{.mgmt_class = kSa, .patches = {{{16, 2, 0x35}}}};
  EXPECT_EQ(call_answered(paths, {.mgmt_class = kSa, .method = 0x14, .attribute = 0x3A}), RDMASHIM_OK);
  EXPECT_THAT(call_answered(paths, {.mgmt_class = kSa, .attribute = 0x11}), FailsWith("mad_bad_reply"));
}

TEST_F(Calls, ADirectedRouteIsEncodedAndItsDirectionBitIsNoError) {
  answer({.mgmt_class = RDMASHIM_MAD_SMP_DIRECTED});
  const MadReply reply =
      port.call({.mgmt_class = RDMASHIM_MAD_SMP, .route = "0,1,17", .key = 0xABCD}).value();
  EXPECT_EQ(reply->packet[4], 0x80);
  EXPECT_EQ(std::tuple(sent(0).lid, sent(0).qpn), std::tuple(0xFFFF, 0U));
  EXPECT_EQ(sent(0).number(6, 2), 2U);
  EXPECT_EQ(sent(0).number(24, 8), 0xABCDU);
  EXPECT_EQ(sent(0).number(32, 4), 0xFFFFFFFF);
  EXPECT_EQ(sent(0).number(128, 3), 0x000111U);
}

TEST_F(Calls, EachStatusHasItsReasonAndKeepsItsBits) {
  const std::tuple<std::uint8_t, std::uint16_t, const char*, const char*> cases[] = {
      {kPerf, 0x0004, "mad_unsupported", "version"},   {kPerf, 0x0008, "mad_unsupported", "method not"},
      {kPerf, 0x001C, "mad_invalid", "modifier"},      {kPerf, 0x0010, "mad_refused", "reserved code"},
      {kPerf, 0x0020, "mad_refused", "reserved bits"}, {kPerf, 0x0300, "mad_refused", "class's own"},
      {kPerf, 0x8000, "mad_refused", "class's own"},   {kSa, 0x0100, "mad_busy", "resources"},
      {kSa, 0x0200, "mad_invalid", "invalid"},         {kSa, 0x0300, "mad_no_records", "no matching"},
      {kSa, 0x0400, "mad_invalid", "more than one"},   {kSa, 0x0500, "mad_invalid", "GID"},
      {kSa, 0x0600, "mad_invalid", "components"},      {kSa, 0x0700, "mad_denied", "denied"},
      {kSa, 0x0800, "mad_refused", "priority"},        {kSa, 0x020C, "mad_unsupported", "supported; the SA"}};
  for (const auto& [number, status, reason, words] : cases) {
    EXPECT_THAT(call_answered({.mgmt_class = number, .status = status}, {.mgmt_class = number}),
                FailsWith(reason));
    EXPECT_THAT(error().message, HasSubstr(words));
    EXPECT_EQ(std::tuple(error().domain, error().code), std::tuple(RDMASHIM_DOMAIN_MAD_STATUS, status));
  }
}

TEST_F(Calls, TheSameNumberIsReadByTheDomainThatItCameIn) {
  EXPECT_THAT(call_answered({.mgmt_class = kPerf, .umad_status = 12}), FailsWith("unexplained"));
  EXPECT_EQ(std::tuple(error().domain, error().code), std::tuple(RDMASHIM_DOMAIN_UMAD_STATUS, ENOMEM));
  EXPECT_THAT(rdmashim_mad_check_status(0, kPerf, 12), FailsWith("mad_unsupported"));
  EXPECT_THAT(rdmashim_mad_check_status(ETIMEDOUT, kPerf, 0), FailsWith("mad_no_answer"));
  EXPECT_EQ(rdmashim_mad_check_status(0, RDMASHIM_MAD_SMP_DIRECTED, 0x8000), RDMASHIM_OK);
  EXPECT_THAT(rdmashim_mad_check_status(0, RDMASHIM_MAD_SMP_DIRECTED, 0x800C), FailsWith("mad_unsupported"));
}

TEST_F(Calls, ABaseboardGetRefusedWith0x0cIsPutInWords) {
  EXPECT_THAT(call_answered({.mgmt_class = kBaseboard, .status = 0x0C},
                            {.mgmt_class = kBaseboard, .attribute = 0x10}),
              FailsWith("mad_unsupported"));
  EXPECT_STREQ(error().message, "LID 7 answered: method and attribute pair not supported");
}

TEST_F(Calls, ABaseboardSendIsAResultOnlyWhenASendComesBack) {
  const rdmashim_mad_request status{
      .mgmt_class = kBaseboard, .method = RDMASHIM_MAD_SEND, .attribute = 0x2B, .timeout_ms = 100};
  EXPECT_THAT(call(status), FailsWith("mad_sent_no_reply"));
  EXPECT_STREQ(error().message, "sent to LID 7, no reply");
  EXPECT_EQ(sent(0).retries, 0);
  EXPECT_THAT(call_answered({.mgmt_class = kBaseboard, .patches = {{{3, 1, 3}}}}, status),
              FailsWith("mad_bad_reply"))
      << "the request's own bytes";
  EXPECT_EQ(call_answered({.mgmt_class = kBaseboard, .patches = {{{3, 1, 3}, {20, 4, 1}}}}, status),
            RDMASHIM_OK);
}

TEST_F(Calls, AOneWayMadIsSentOnceAndNotWaitedFor) {
  const rdmashim_mad_request one_way{
      .mgmt_class = 0x07, .method = RDMASHIM_MAD_SEND, .lid = 5, .timeout_ms = 60'000};
  EXPECT_THAT(call(one_way), FailsWith("mad_sent_no_reply"));
  EXPECT_TRUE(port.send(one_way));
  ASSERT_EQ(world->sent_count, 2);
  EXPECT_EQ(sent(0).timeout_ms + sent(1).timeout_ms, 0);
}

TEST_F(Calls, ABusyAgentIsAskedAgainUnderANewId) {
  answer({.mgmt_class = kPerf, .times = 3, .status = 1});
  answer({.mgmt_class = kPerf});
  EXPECT_EQ(port.call({.mgmt_class = kPerf, .timeout_ms = 10'000}).value()->busy_replies, 3U);
  EXPECT_EQ(world->sent_count, 4);
  EXPECT_NE(sent(0).number(12, 4), sent(1).number(12, 4));
  EXPECT_EQ(world->registrations, 1);
}

TEST_F(Calls, AnAgentThatStaysBusyIsNotFloodedAndEndsAsBusy) {
  EXPECT_THAT(call_answered({.mgmt_class = kPerf, .status = 1}), FailsWith("mad_busy"));
  EXPECT_THAT(world->sent_count, testing::AllOf(testing::Ge(2), testing::Le(8)));
}

TEST_F(Calls, ARedirectionIsFollowedWithItsWholeAddress) {
  answer(redirection(1, {94, 2, 0x0002}));
  answer(redirection(1, {80, 8, 0x42}));
  answer({.mgmt_class = kPerf});
  const MadReply reply = port.call(kCounters).value();
  EXPECT_EQ(std::tuple(reply->redirects, reply->lid, reply->qpn), std::tuple(2, 9, 77U));
  EXPECT_EQ(std::tuple(sent(1).lid, sent(1).qpn, sent(1).qkey, sent(1).sl, sent(1).pkey_index, sent(1).grh),
            std::tuple(9, 77U, 0x1234U, 6, 1, false));
  EXPECT_EQ(std::tuple(sent(2).grh, sent(2).gid[15]), std::tuple(true, 0x42));
  EXPECT_EQ(sent(2).number(16, 2), 0x12U) << "the attribute that was first asked for";
}

TEST_F(Calls, ACircleOfRedirectionsEndsAfterFour) {
  EXPECT_THAT(call_answered(redirection(-1)), FailsWith("mad_redirect_failed"));
  EXPECT_EQ(world->sent_count, 5);
}

TEST_F(Calls, ARedirectionToNowhereIsNotFollowed) {
  for (const Patch& spoilt : {Patch{92, 2, 0}, {92, 2, 0xC000}, {97, 3, 0}, {94, 2, 0x8009}}) {
    EXPECT_THAT(call_answered(redirection(-1, spoilt)), FailsWith("mad_redirect_failed"));
    EXPECT_EQ(world->sent_count, 1);
  }
  EXPECT_THAT(call_answered({.mgmt_class = 1, .status = 2}, {.mgmt_class = 1, .lid = 5}),
              FailsWith("mad_redirect_failed"));
}

TEST_F(Calls, TheDeadlineHoldsWhenTheKernelReportsNothingAndSignalsKeepComing) {
  const auto before = std::signal(SIGALRM, [](int) {});
  const itimerval often{{0, 2000}, {0, 2000}}, never{};
  setitimer(ITIMER_REAL, &often, nullptr);
  const Stopwatch watch;
  EXPECT_THAT(call_answered({.mgmt_class = kPerf, .lost = true}), FailsWith("mad_no_answer"));
  EXPECT_THAT(watch.ms(), testing::AllOf(testing::Ge(400), testing::Lt(1100)));
  setitimer(ITIMER_REAL, &never, nullptr);
  std::signal(SIGALRM, before);
  EXPECT_EQ(error().domain, RDMASHIM_DOMAIN_NONE);
}

TEST_F(Calls, TheKernelRepeatsARequestWithinTheDeadlineUnlessToldNotTo) {
  answer({.mgmt_class = kPerf, .delay_ms = 200});
  EXPECT_EQ(call(), RDMASHIM_OK) << "a slow reply to the first copy";
  EXPECT_EQ(sent(0).retries, 2);
  EXPECT_LE(3 * sent(0).timeout_ms, 400);
  EXPECT_EQ(call({.mgmt_class = kPerf, .send_once = true}), RDMASHIM_OK);
  EXPECT_EQ(sent(1).retries, 0);
}

TEST_F(Calls, AReplyWithAnotherTransactionIdIsNeverTaken) {
  EXPECT_THAT(call_answered({.mgmt_class = kPerf, .patches = {{{12, 4, 0x7777}}}}),
              FailsWith("mad_no_answer"));
  EXPECT_THAT(error().message, HasSubstr("other transaction ids: 1"));
}

TEST_F(Calls, AReplyToSomethingElseIsAnError) {
  for (const auto& [patch, field] : {std::pair(Patch{0, 1, 2}, "base version"),
                                     {{1, 1, 6}, "class"},
                                     {{3, 1, 0x01}, "method"},
                                     {{3, 1, 0x92}, "method"},
                                     {{16, 2, 0x13}, "attribute"}}) {
    EXPECT_THAT(call_answered({.mgmt_class = kPerf, .patches = {patch}}), FailsWith("mad_bad_reply"));
    EXPECT_STREQ(error().field, field);
  }
}

TEST_F(Calls, EveryTruncationOfAReplyOrARedirectionIsAnError) {
  for (int length = 0; length < 256; ++length) {
    for (Answer how : {Answer{.mgmt_class = kPerf}, redirection(-1)}) {
      how.length = length;
      ASSERT_THAT(call_answered(how), FailsWith("mad_bad_reply")) << length;
    }
  }
}

TEST_F(Calls, AnImpossibleLengthIsAnError) {
  EXPECT_THAT(call_answered({.mgmt_class = kPerf, .claimed_length = -8}), FailsWith("mad_bad_reply"));
  EXPECT_THAT(call_answered({.mgmt_class = kPerf, .claimed_length = INT32_MAX}), FailsWith("mad_bad_reply"));
}

TEST_F(Calls, ATableMayBeLongOrEmptyButNotShorterThanAsked) {
  rdmashim_mad_request table{
      .mgmt_class = kSa, .method = RDMASHIM_MAD_GET_TABLE, .attribute = 0x11, .component_mask = 5};
  answer({.mgmt_class = kSa, .times = 1, .length = 100'056, .patches = {{kSegmented, {100'055, 1, 9}}}});
  answer({.mgmt_class = kSa, .length = 56, .patches = {kSegmented}});
  const MadReply reply = port.call(table).value();
  EXPECT_EQ(reply.size(), 100'000U);
  EXPECT_EQ(reply.number(99'999, 1), 9U);
  EXPECT_EQ(sent(0).number(48, 8), 5U);
  EXPECT_EQ(port.call(table).value().size(), 0U);
  table.min_reply_length = 1;
  EXPECT_THAT(call(table), FailsWith("mad_bad_reply"));
  EXPECT_THAT(call_answered({.mgmt_class = kSa, .length = 55, .patches = {kSegmented}}, {.mgmt_class = kSa}),
              FailsWith("mad_bad_reply"));
}

TEST_F(Calls, WhateverAReplyHoldsItsDataLiesWithinIt) {
  std::mt19937 random(5);
  int taken = 0;
  for (int round = 0; round < 1000; ++round) {
    Answer how{.mgmt_class = kSa, .length = 24 + static_cast<int>(random() % 400)};
    how.status = random() % 4 == 0 ? 2 : 0;
    for (Patch& patch : how.patches) patch = {24 + static_cast<int>(random() % 72), 4, random()};
    world->answer_count = world->sent_count = 0;
    answer(how);
    const auto reply = port.call({.mgmt_class = kSa, .lid = 1});
    if (!reply) continue;
    ++taken;
    ASSERT_EQ((*reply)->packet_length, static_cast<std::size_t>(how.length));
    ASSERT_LE(reply->end(), (*reply)->packet + how.length);
  }
  EXPECT_GT(taken, 100);
}

TEST_F(Calls, TheCauseBehindAFailedSendOrReadIsKept) {
  world->send_errno = ENOMEM;
  EXPECT_THAT(call(), FailsWith("out_of_resources"));
  EXPECT_EQ(std::tuple(std::string(error().call), error().code), std::tuple("umad_send", ENOMEM));
  world->send_errno = EINVAL;
  EXPECT_THAT(call({.mgmt_class = 1, .route = "0,2"}), FailsWith("bad_argument"));
  EXPECT_STREQ(error().remedy, "start the route with 0,1");
  world->send_errno = 0;
  world->read_errno = EIO;
  EXPECT_THAT(call(), FailsWith("device_gone"));
}

TEST_F(Calls, OnePortServesMoreClassesThanADescriptorHoldsAgents) {
  for (std::uint32_t oui = 1; oui <= 40; ++oui) {
    ASSERT_EQ(call_answered({.mgmt_class = 0x32}, {.mgmt_class = 0x32, .oui = oui}), RDMASHIM_OK)
        << error().text;
    EXPECT_EQ(std::tuple(world->last_oui, sent(0).number(37, 3)), std::tuple(oui, oui));
  }
}

TEST_F(Calls, ThreadsOnOnePortEachGetTheirOwnReply) {
  answer({.mgmt_class = kPerf});
  const auto ask = [&](std::uint16_t attribute) {
    for (int round = 0; round < 30; ++round)
      EXPECT_EQ(port.call({.mgmt_class = kPerf, .attribute = attribute}).value()->packet[17], attribute);
  };
  const std::jthread one(ask, 1), two(ask, 2), three(ask, 3);
}

TEST_F(Calls, AMalformedRequestNamesItsFieldAndSendsNothing) {
  const char bytes[65] = {};
  const ibv_gid gid{};
  std::string far = "0";
  for (int hop = 0; hop < 64; ++hop) far += ",1";
  std::vector<std::pair<rdmashim_mad_request, const char*>> cases = {
      {{}, "mgmt_class"},
      {{.mgmt_class = 0x50}, "mgmt_class"},
      {{.mgmt_class = 1, .data = bytes, .length = 65}, "length"},
      {{.mgmt_class = 1, .length = 1}, "data"},
      {{.mgmt_class = 1, .sl = 16}, "sl"},
      {{.mgmt_class = 1, .lid = 0xC000}, "lid"},
      {{.mgmt_class = 1, .lid = 2, .route = "0"}, "lid"},
      {{.mgmt_class = 1, .gid = &gid}, "gid"},
      {{.mgmt_class = kPerf, .gid = &gid}, "lid"},
      {{.mgmt_class = kPerf, .route = "0"}, "route"},
      {{.mgmt_class = kPerf, .oui = 1}, "oui"},
      {{.mgmt_class = kPerf, .key = 1}, "key"},
      {{.mgmt_class = kPerf, .component_mask = 1}, "component_mask"},
      {{.mgmt_class = 0x32}, "oui"}};
  for (const char* route : {"", "1", "0,", "0,,1", "0,0", "0,255", "0,x", "0,-1", far.c_str()})
    cases.push_back({{.mgmt_class = 1, .route = route}, "route"});
  for (const auto& [request, field] : cases) {
    EXPECT_THAT(call(request), FailsWith("bad_argument")) << field;
    EXPECT_STREQ(error().field, field);
  }
  EXPECT_THAT(rdmashim_mad_send(nullptr, &kCounters), FailsWith("bad_argument"));
  EXPECT_THAT(rdmashim_mad_call(port.get(), &kCounters, nullptr), FailsWith("bad_argument"));
  EXPECT_EQ(world->sent_count, 0);
}

TEST_F(Calls, ARequestFromOlderOrNewerHeadersIsReadByItsSize) {
  struct {
    rdmashim_mad_request known;
    std::uint64_t later;
  } request{{.mgmt_class = kPerf, .lid = 5, .pkey_index = 1}, 0};
  EXPECT_EQ(rdmashim_mad_send_sized(port.get(), &request.known, offsetof(rdmashim_mad_request, route)),
            RDMASHIM_OK);
  EXPECT_EQ(rdmashim_mad_send_sized(port.get(), &request.known, sizeof request), RDMASHIM_OK);
  EXPECT_EQ(std::tuple(sent(0).pkey_index, sent(1).pkey_index), std::tuple(0, 1));
  request.later = 1;
  EXPECT_THAT(rdmashim_mad_send_sized(port.get(), &request.known, sizeof request), FailsWith("bad_argument"));
}

}  // namespace
}  // namespace rdmashim::fake::mad
