// The real libibumad, ibsim and OpenSM, with infiniband-diags as the witness.
#include "tests/mad/simulator.hpp"

namespace rdmashim::fake::mad {
namespace {

using testing::HasSubstr;

class Ibsim : public Simulator {
 protected:
  int mad(Words arguments, const std::string& node = "client") {
    arguments.insert(arguments.begin(),
                     {test::built("rdmashim"), "mad", "--format", "json", "--timeout", "10"});
    const test::Output output = run_on(node, arguments);
    EXPECT_EQ(output.err, "");
    report = Json::parse(output.out);
    return output.status;
  }
  const Json& feature(const std::string& name) const { return report.at("features").at("mad." + name); }
  const Json& obstacle() const { return report.at("findings").at(0); }

  // The number after a label and its dots, in what a tool prints.
  std::uint64_t printed(const Words& tool, const std::string& label) const {
    const test::Output output = run_on("client", tool);
    const std::size_t at = output.out.find(label);
    if (at == std::string::npos) throw std::runtime_error("no " + label + " in: " + output.out + output.err);
    return std::stoull(output.out.substr(output.out.find_first_not_of(". ", at + label.size())), nullptr, 0);
  }
  std::string lid_at(const std::string& route) const {
    return std::to_string(printed({"smpquery", "-D", "portinfo", route}, "\nLid:"));
  }

  Json report;
};

TEST_F(Ibsim, NodeAndPortAreWhatSmpqueryPrintsByRouteAndByLid) {
  start_manager();
  for (const auto& [route, type] : {std::pair("0", "adapter"), {"0,1", "switch"}, {"0,1,3", "adapter"}}) {
    for (const Words& target : {Words{"--route", route}, Words{"--lid", lid_at(route)}}) {
      ASSERT_EQ(mad({target[0], target[1], "--class", "smp"}), 0) << report;
      const Json& node = report.at("target");
      const Words node_info{"smpquery", "-D", "nodeinfo", route};
      EXPECT_EQ(node.at("node_type"), type);
      EXPECT_EQ(node.at("lid").dump(), lid_at(route));
      EXPECT_EQ(std::stoull(node.value("node_guid", ""), nullptr, 0), printed(node_info, "\nGuid:"));
      EXPECT_EQ(std::stoull(node.value("port_guid", ""), nullptr, 0), printed(node_info, "PortGuid:"));
      EXPECT_EQ(node.at("ports"), printed(node_info, "NumPorts:"));
      EXPECT_EQ(feature("smp").at("value").at("capability_mask"),
                printed({"smpquery", "-D", "portinfo", route}, "CapMask:"));
    }
  }
}

TEST_F(Ibsim, CapabilityMasksAreWhatSaqueryAndPerfqueryPrint) {
  start_manager();
  ASSERT_EQ(mad({}), 0) << report;
  const Json& sa = feature("sa").at("value");
  EXPECT_EQ(sa.at("capability_mask"), printed({"saquery", "ClassPortInfo"}, "Capability mask."));
  EXPECT_EQ(sa.at("capability_mask2"), printed({"saquery", "ClassPortInfo"}, "Capability mask 2"));
  EXPECT_EQ(sa.at("class_version"), printed({"saquery", "ClassPortInfo"}, "Class version"));
  EXPECT_EQ(feature("perf").at("value").at("capability_mask"), printed({"perfquery"}, "CapMask:"));
}

TEST_F(Ibsim, ClassesThatTheSimulatorLacksAreNoAnswerAndNeverUnsupported) {
  start_manager();
  EXPECT_EQ(mad({"--route", "0,1,3"}), 0);
  EXPECT_EQ(feature("perf").at("state"), "supported");
  for (const char* name : {"sa", "baseboard", "devmgt", "congestion"}) {
    EXPECT_EQ(feature(name).at("state"), "unknown") << name;
    EXPECT_EQ(feature(name).at("reason"), "mad_no_answer") << name;
  }
}

// ibsim picks its handler by the low four bits of the class.
TEST_F(Ibsim, AVendorClassServedByThePerformanceAgentIsNotSupported) {
  start_manager();
  EXPECT_EQ(mad({"--class", "0x34:0x001405,0x32:0x001405"}), 3);
  EXPECT_EQ(feature("vendor_34_001405").at("reason"), "mad_bad_reply");
  EXPECT_EQ(feature("vendor_32_001405").at("reason"), "mad_no_answer");
}

TEST_F(Ibsim, ADeadRouteIsAUmadStatus) {
  EXPECT_EQ(mad({"--route", "0,1,7"}), 3);
  EXPECT_EQ(obstacle().at("reason"), "mad_no_answer");
  EXPECT_EQ(obstacle().at("domain"), "umad_status");
  EXPECT_EQ(obstacle().at("code"), ETIMEDOUT);
}

TEST_F(Ibsim, WithNoManagerRoutesWorkAndLidsDoNot) {
  EXPECT_EQ(mad({"--route", "0,1,3"}), 0);
  EXPECT_EQ(feature("smp").at("state"), "supported");
  EXPECT_EQ(feature("perf").at("reason"), "no_subnet_manager");
  EXPECT_EQ(mad({"--class", "sa"}), 3);
  EXPECT_EQ(feature("sa").at("state"), "blocked");
  EXPECT_EQ(feature("sa").at("reason"), "no_subnet_manager");
}

TEST_F(Ibsim, AnUncabledPortIsDownAndByNumberStillAnswersAboutItself) {
  EXPECT_EQ(mad({}, "uncabled"), 1);
  EXPECT_EQ(obstacle().at("reason"), "port_down");
  EXPECT_EQ(mad({"--port", "1"}, "uncabled"), 0);
  EXPECT_EQ(feature("smp").at("state"), "supported");
  EXPECT_EQ(feature("sa").at("reason"), "port_down");
}

TEST_F(Ibsim, TheExampleReadsASwitchAndDecodesAnAdaptersRefusal) {
  const test::Output at_switch = run_on("client", {test::built("example_mad_node_info"), "0,1"});
  EXPECT_EQ(at_switch.status, 0) << at_switch.err;
  const std::uint64_t entries = printed({"smpquery", "-D", "switchinfo", "0,1"}, "LinearFdbCap:");
  EXPECT_THAT(at_switch.out, HasSubstr("a switch, with room for " + std::to_string(entries) + " LIDs"));
  const test::Output at_adapter = run_on("client", {test::built("example_mad_node_info"), "0,1,3"});
  EXPECT_EQ(at_adapter.status, 0) << at_adapter.err;
  EXPECT_THAT(at_adapter.out, HasSubstr("pair not supported [mad_unsupported; fabric; mad_status 0x800c]"));
}

TEST_F(Ibsim, TheProbeFindsAbi5AndSubnetManagementButNoRegister2) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the probe forks beside the simulator's thread, which the sanitizer does not make safe";
#endif

  const test::Output output = run_on("client", {test::built("rdmashim"), "probe", "--format", "json"});
  const Json features = Json::parse(output.out).at("devices").at(0).at("features");
  EXPECT_EQ(features.at("umad.abi").at("value"), 5);
  EXPECT_EQ(features.at("umad.smi").at("state"), "supported");
  EXPECT_EQ(features.at("umad.register2").at("state"), "unsupported");
}

}  // namespace
}  // namespace rdmashim::fake::mad
