// Every report that the other tests obtained must follow the published schema.
#include <gtest/gtest.h>

#include <fstream>
#include <set>

#include "tests/guest/report.hpp"
#include "tests/support/command.hpp"

namespace rdmashim::test {
namespace {

constexpr const char* kSchema = RDMASHIM_SOURCE_DIR "/docs/report.schema.json";

constexpr const char* kValidate = R"(
import json, sys, jsonschema
schema, reports = (json.load(open(path)) for path in sys.argv[1:])
validator = jsonschema.validators.validator_for(schema)(schema)
for report in reports:
    for error in validator.iter_errors(report):
        print(list(error.path), error.message[:200])
)";

// Python is slow in a guest, so a verdict that an earlier report had word for word is left out.
Json without_repeats(const std::vector<std::string>& texts) {
  std::set<std::string> seen;
  Json reports = Json::array();
  for (const std::string& text : texts) {
    for (Json& device : reports.emplace_back(Json::parse(text)).at("devices")) {
      std::erase_if(device.at("features").get_ref<Json::object_t&>(), [&](const auto& feature) {
        return !seen.insert(feature.first + feature.second.dump()).second;
      });
    }
  }
  return reports;
}

// An environment and not a test, so that it comes last whatever the filter and the order.
class ReportsFollowTheSchema : public testing::Environment {
  void TearDown() override {
    if (reports_so_far().empty()) return;
    const std::string path = testing::TempDir() + "reports.json";
    std::ofstream(path) << without_repeats(reports_so_far());
    const Output output = run({.argv = {"/usr/bin/python3", "-c", kValidate, kSchema, path}});
    EXPECT_EQ(output.status, 0) << output.err;
    EXPECT_EQ(output.out, "") << "reports depart from docs/report.schema.json";
  }
};

[[maybe_unused]] const auto* const kValidation =
    testing::AddGlobalTestEnvironment(new ReportsFollowTheSchema);

}  // namespace
}  // namespace rdmashim::test
