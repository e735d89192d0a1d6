// Reading one stored report, and comparing two.
#include "tests/fakes/fake_host.hpp"
#include "tests/report/workbench.hpp"

namespace rdmashim::test {
namespace {

class Reading : public Workbench {
 protected:
  Output reread(const std::string& text) const {
    write("r.json", text);
    return cli({"probe", "--report", "r.json", "--format", "json"});
  }

  void expect_refused(const std::string& text, const std::string& message) const {
    const Output output = reread(text);
    EXPECT_EQ(output.status, 2) << message;
    EXPECT_EQ(output.out, "");
    EXPECT_THAT(output.err, HasSubstr(message));
  }

  Json report_ = real("rxe-6.1-user");
};

TEST_F(Reading, RealReportsOfSchema1LoseNothing) {
  for (const char* name :
       {"rxe-5.10", "rxe-6.1", "rxe-6.1-user", "rxe-6.1-user-context", "rxe-7.3", "siw-6.1"}) {
    const Output output = reread(contents(fixture(name)));
    const auto patch = Json::diff(Json::parse(contents(fixture(name))), Json::parse(output.out));
    // These are held to the trials for their known faults, as the next test shows.
    const auto settled_anew =
        testing::ContainsRegex("/features/(cq.extended|qp.wr_api|mr.odp)/(state|evidence|likely)");
    for (const Json& step : patch) {
      if (testing::Value(step.value("path", ""), settled_anew)) continue;
      EXPECT_EQ(step["op"], "add") << name << ": " << step;
    }
  }
}

TEST_F(Reading, AStoredReportIsHeldToTheTrialsForKnownFaults) {
  const std::string migrated = reread(contents(fixture("rxe-7.3"))).out;
  Json report = Json::parse(migrated);
  EXPECT_EQ(feature(report, "mr.odp")["state"], "ignored");
  EXPECT_EQ(report["findings"].back()["reason"], "feature_faulty");
  EXPECT_EQ(feature(report, "cq.extended")["state"], "unknown");
  EXPECT_EQ(feature(report, "cq.extended")["reason"], "fault_not_ruled_out");
  EXPECT_EQ(reread(migrated).out, migrated);
  expect_valid_report(migrated);
}

TEST_F(Reading, WhatThisReleaseWritesComesBackByteForByte) {
  fake::Host troubled{.kernel = fake::kernels::future,
                      .devices = {{"mlx5_0", fake::drivers::mlx5_ib(), 2},
                                  {"siw0", fake::drivers::siw()},
                                  {"rxe0", fake::drivers::rxe()}}};
  troubled.devices[0].port(2).state = IBV_PORT_DOWN;
  troubled.devices[2].node = fake::Node::denied;
  const Output probed = fake::FakeHost(troubled).run({built("rdmashim"), "probe", "--format", "json"});
  ASSERT_THAT(probed.out,
              AllOf(HasSubstr("port_down"), HasSubstr("node_denied"), HasSubstr("uverbs.ex.cmd59")));
  EXPECT_EQ(reread(probed.out).out, probed.out);
}

TEST_F(Reading, TakesTheTextAsPeopleHaveIt) {
  const std::string plain = reread(report_.dump()).out;
  ASSERT_THAT(plain, HasSubstr("mr.odp"));
  EXPECT_EQ(reread("\xEF\xBB\xBF\r\n\r\n" + replaced(report_.dump(2), "\n", "\r\n") + "\r\n\r\n").out, plain);
  EXPECT_EQ(reread("n1: " + report_.dump()).out, plain);
  const Json sorted = Json::parse(reread(nlohmann::json::parse(report_.dump()).dump()).out);
  EXPECT_EQ(sorted["devices"][0]["features"].begin().key(), "qp.rc");
  EXPECT_EQ(
      reread(replaced(replaced(report_.dump(), "\"supported\"", "\"Supported\""), "\"mr.odp\"", "\"MR.ODP\""))
          .out,
      plain);
  EXPECT_EQ(cli({"probe", "--report", "-", "--format", "json"}, report_.dump()).out, plain);
}

TEST_F(Reading, TakesALargeNumberThatJqHasRounded) {
  feature(report_, "device_attr.completion_timestamp_mask")["value"] = 1.8446744073709552e19;
  Json again = Json::parse(reread(report_.dump()).out);
  EXPECT_EQ(feature(again, "device_attr.completion_timestamp_mask")["value"], UINT64_MAX);
}

TEST_F(Reading, IgnoresUnknownFieldsAndKeepsUnknownIds) {
  report_["later"] = {{"a", {1, 2.5, nullptr}}};
  feature(report_, "qp.later") = {
      {"state", "blocked"}, {"reason", "later_reason"}, {"refused_by", {"host", "later"}}, {"later", 1}};
  limit(report_, "max_later") = {{"value", 7}, {"source", "measured"}};
  report_["findings"] =
      Json::array({{{"reason", "later_reason"}, {"severity", "error"}, {"message", "m"}, {"remedy", "r"}}});
  Json again = Json::parse(reread(report_.dump()).out);
  EXPECT_FALSE(again.contains("later"));
  EXPECT_EQ(feature(again, "qp.later").dump(), R"({"state":"blocked","refused_by":["host"]})");
  EXPECT_EQ(limit(again, "max_later")["value"], 7);
  EXPECT_EQ(again["findings"][0]["reason"], "unexplained");
  EXPECT_EQ(again["findings"][0]["message"], "m");
}

TEST_F(Reading, BytesThatAreNotUtf8AreReplacedWhenWritten) {
  EXPECT_EQ(
      Json::parse(reread(replaced(report_.dump(), "\"n1\"", "\"n\xFF\xC3\xA9\xE2\"")).out)["host"]["name"],
      "n\uFFFD\u00E9\uFFFD");
}

TEST_F(Reading, BrokenSyntaxIsGivenWithItsLineAndColumn) {
  expect_refused("{\n  \"schema\": 1,\n  \"level\" \"kernel\"\n}", "r.json:3:11: missing a colon");
  expect_refused(report_.dump().substr(0, 5000), "r.json:1:");
  expect_refused("{\"schema\": 1,\n", "the report is cut short");
  expect_refused(report_.dump() + "\n" + report_.dump(), "r.json:2:1: more text follows");
  expect_refused(report_.dump() + std::string("\0x", 2), "more text follows");
}

TEST_F(Reading, WhatIsNoReportIsNamedForWhatItIs) {
  expect_refused(" \n", "there is no report");
  expect_refused("[{}]", "this is an array");
  expect_refused(std::string("\xFF\xFE{\0", 4), "UTF-16");
  expect_refused("Permission denied\n", "this is not a report: Permission denied");
  expect_refused("{}", ".schema is missing");
  EXPECT_THAT(cli({"probe", "--report", "absent.json"}).err,
              HasSubstr("cannot read absent.json: No such file"));
  EXPECT_THAT(cli({"probe", "--report", "."}).err, HasSubstr("Is a directory"));
  EXPECT_EQ(cli({"probe", "--report", ""}).status, 2);
}

TEST_F(Reading, AWrongFieldIsGivenWithItsPath) {
  const auto with = [&](const char* pointer, const Json& value) {
    Json changed = report_;
    changed[Json::json_pointer(pointer)] = value;
    return changed.dump();
  };
  expect_refused(with("/devices/0/features/mr.odp/state", "suported"),
                 R"(r.json:1: .devices[0].features["mr.odp"].state is "suported")");
  expect_refused(with("/devices/0/limits/max_qp/value", -1), ".limits.max_qp.value should be a whole number");
  expect_refused(with("/devices/0/limits/max_qp/value", nullptr), ".limits.max_qp.value is missing");
  expect_refused(with("/devices/0/ports/0/number", 256), "from 0 to 255");
  expect_refused(with("/devices/0/ports/0/gids/0/gid", "x"), "should be an IPv6 address");
  expect_refused("{\"schema\":0." + std::string(400, '0') + "1e-2147483600}",
                 ".schema should be a whole number");
  expect_refused(with("/devices", "none"), ".devices should be an array");
  expect_refused(with("/devices/0/features/MR.ODP", {{"state", "supported"}}), "has \"mr.odp\" twice");
}

TEST_F(Reading, ANewerSchemaIsRefusedWhateverElseHasChanged) {
  expect_refused(R"({"devices": 5, "schema": 2})",
                 "r.json:1: the report has schema 2, and this release reads schema 1");
}

TEST_F(Reading, RefusesWhatIsPastItsLimits) {
  expect_refused("{\"a\":" + std::string(1'000'000, '['), "r.json:1:70: it is past the limit of 64 levels");
  std::string values = "{\"a\":[0";
  for (int i = 0; i < 2'000'000; ++i) values += ",0";
  expect_refused(values + "]}", "2000000 values");
  report_["devices"] = std::vector<int>(4097);
  expect_refused(report_.dump(), "more entries than the limit of 4096");
  EXPECT_THAT(cli({"probe", "--report", "/dev/zero"}).err, HasSubstr("larger than the limit of 32 MiB"));
}

class Diff : public Workbench {
 protected:
  // "name: before -> after" for each change.
  Strings changes(int status) const {
    const Json found = answer({"diff", save(before_, "a.json"), save(after_, "b.json")}, status);
    Json parts = found["devices"];
    parts.push_back(found["host"]);
    Strings all;
    for (const Json& part : parts) {
      for (const Json& one : part["changes"])
        all.push_back(one.value("name", "") + ": " + one.value("before", "") + " -> " +
                      one.value("after", ""));
    }
    return all;
  }

  Json before_ = real("rxe-6.1");
  Json after_ = real("rxe-6.1");
};

TEST_F(Diff, ShowsWhatAKernelUpgradeChanges) {
  const Output output = cli({"diff", fixture("rxe-6.1"), fixture("rxe-7.3")});
  EXPECT_EQ(output.status, 1);
  EXPECT_THAT(output.out, testing::ContainsRegex("kernel +6.1.* -> 7.3"));
  EXPECT_THAT(output.out, testing::ContainsRegex("mr.odp +unsupported \\(by driver\\) -> ignored"));
  EXPECT_THAT(output.out, testing::ContainsRegex("max_msg_sz +8 MiB -> 2 GiB"));
  EXPECT_THAT(output.out, HasSubstr("unsupported (by driver, provider) -> unsupported (by provider)"));
  EXPECT_THAT(output.out, AllOf(HasSubstr("general_caps=0x1"), Not(HasSubstr("qp.rc"))));
}

TEST_F(Diff, WhatOnlyTellsHostsApartIsNoDifference) {
  after_["host"].update({{"name", "n2"}, {"kernel", "6.1.0-51"}});
  after_["devices"][0].update({{"name", "rocep1s0"}, {"node_guid", "1:2:3:4"}, {"firmware", "9"}});
  after_["devices"][0]["ports"][0]["gids"][0].update({{"gid", "fe80::99"}, {"netdev", "eth9"}});
  limit(after_, "max_registrable")["value"] = 4096;
  feature(after_, "mr.odp")["evidence"] = "other words";
  after_ = Json::parse(nlohmann::json::parse(after_.dump()).dump());  // sorts the keys
  EXPECT_THAT(changes(0), ElementsAre());
  EXPECT_THAT(cli({"diff", "a.json", "b.json"}).out,
              AllOf(Not(HasSubstr("1:2:3:4")), Not(HasSubstr("fe80"))));
  EXPECT_EQ(cli({"diff", "a.json", "-"}, before_.dump()).out, "");
}

TEST_F(Diff, ShowsPortsHostLimitsAndIdsThatOneReportLacks) {
  after_["devices"][0]["ports"][0].update({{"state", "down"}, {"active_mtu", 4096}});
  limit(after_, "memlock") = {{"source", "unlimited"}};
  feature(after_, "uverbs.ex.cmd58") = {{"state", "supported"}};
  EXPECT_THAT(changes(1), ElementsAre("port.usable: 1 of 1 -> 0 of 1", "port.mtu: 1024 -> 4096",
                                      "uverbs.ex.cmd58: not reported -> supported",
                                      "memlock: 8 MiB, lifted -> unlimited"));
}

TEST_F(Diff, ShowsALimitOfOneQpType) {
  limit(after_, "max_inline_data")["detail"]["ud"] = 0;
  EXPECT_THAT(changes(1), ElementsAre("max_inline_data: 512 -> 512, 0 for ud"));
}

TEST_F(Diff, PairsRenamedDevicesByDriverAndNamesThoseThatComeOrGo) {
  const Json siw = real("siw-6.1")["devices"][0];
  after_["devices"][0]["name"] = "renamed";
  after_["devices"].insert(after_["devices"].begin(), siw);
  EXPECT_THAT(changes(1), ElementsAre("device: absent -> present"));
  EXPECT_THAT(cli({"diff", "b.json", "a.json"}).out,
              testing::ContainsRegex("Device siw0\n +device +present -> absent"));
}

TEST_F(Diff, ADeeperLevelIsNoChangeButLeavesDoubt) {
  before_ = real("rxe-6.1-user-context");
  after_ = real("rxe-6.1-user");
  EXPECT_THAT(changes(3), ElementsAre());
  EXPECT_THAT(cli({"diff", "a.json", "b.json"}).out, HasSubstr("not compared"));
}

TEST_F(Diff, NeedsTwoReadableReports) {
  EXPECT_EQ(cli({"diff", fixture("rxe-6.1")}).status, 2);
  EXPECT_EQ(cli({"diff", fixture("rxe-6.1"), write("empty", "")}).status, 2);
}

}  // namespace
}  // namespace rdmashim::test
