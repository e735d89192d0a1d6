// Runs `rdmashim probe` on a fake host, and reads its report.
#pragma once

#include <gmock/gmock.h>

#include <iterator>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "tests/fakes/fake_host.hpp"
#include "tests/support/reasons.hpp"

namespace rdmashim::fake {

using Words = std::set<std::string>;

inline Words words(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

inline Host host_with(const Kernel& kernel, const Driver& driver, Library library = {}) {
  return {.kernel = kernel, .library = library, .devices = {{"dev0", driver}}};
}

inline Host privileged(Host host) {
  host.privileged = true;
  return host;
}

class ProbedHost {
 public:
  explicit ProbedHost(const Host& description, const std::string& level = "objects",
                      const std::vector<std::string>& options = {})
      : host(description) {
    probe(level, options);
  }

  void probe(const std::string& level, const std::vector<std::string>& options = {}) {
    std::vector<std::string> argv{test::built("rdmashim"), "probe", "--format", "json", "--level", level};
    argv.insert(argv.end(), options.begin(), options.end());
    const test::Output output = host.run(argv);
    EXPECT_EQ(output.status, 0) << output.err;
    // A sanitizer that stops one of the command's children shows only here.
    EXPECT_THAT(output.err, testing::Not(testing::ContainsRegex("Sanitizer|runtime error")));
    report = nlohmann::json::parse(output.out);
  }

  const nlohmann::json& device(std::size_t index = 0) const { return report.at("devices").at(index); }
  const nlohmann::json& limit(const std::string& name) const { return device().at("limits").at(name); }

  const nlohmann::json& feature(const std::string& id, std::size_t index = 0) const {
    return device(index).at("features").at(id);
  }

  std::string state(const std::string& id, std::size_t index = 0) const {
    return feature(id, index).at("state");
  }
  Words refused_by(const std::string& id) const { return feature(id).value("refused_by", Words{}); }

  // What follows `prefix` in the ids that are in that state.
  Words in_state(const std::string& wanted, const std::string& prefix = "", std::size_t index = 0) const {
    Words found;
    for (const auto& [id, verdict] : device(index).at("features").items()) {
      if (id.starts_with(prefix) && verdict.at("state") == wanted) found.insert(id.substr(prefix.size()));
    }
    return found;
  }

  // The states that the ids with this prefix have.
  Words states(const std::string& prefix, std::size_t index = 0) const {
    Words found;
    for (const auto& [id, verdict] : device(index).at("features").items()) {
      if (id.starts_with(prefix)) found.insert(verdict.at("state").get<std::string>());
    }
    return found;
  }

  void expect(const std::string& wanted, const std::string& ids, std::size_t index = 0) const {
    for (const std::string& id : words(ids))
      EXPECT_EQ(state(id, index), wanted) << id << ": " << feature(id, index);
  }

  void expect_reason(const std::string& id, const std::string& reason) const {
    ASSERT_EQ(feature(id).value("reason", ""), reason) << id << ": " << feature(id);
    test::provoked(reason);
  }

  FakeHost host;
  nlohmann::json report;
};

}  // namespace rdmashim::fake
