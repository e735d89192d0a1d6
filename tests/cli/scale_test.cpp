// What the shim adds to each call of bench_scale, counted exactly, on a small host and on a large one.
#include <gmock/gmock.h>

#include <fstream>
#include <map>

#include "tests/fakes/fake_host.hpp"

#ifndef RDMASHIM_INSTRUMENTED
namespace rdmashim::test {
namespace {

// By "CALL WAY". A later dump replaces an earlier one, which includes what is done only once.
using Counts = std::map<std::string, long>;

// The instructions that run in the shim's two libraries, which hold their own copy of the C++ library.
Counts count_in_shim(bool preloaded, int devices, int objects, int mappings) {
  fake::Host description;
  for (int number = 0; number < devices; ++number)
    description.devices.emplace_back(("dev" + std::to_string(number)).c_str(), fake::drivers::rxe());
  const fake::FakeHost host(description);
  const std::string file = host.sysfs() / "../counts";
  std::vector<std::string> command{"valgrind",
                                   "--tool=callgrind",
                                   "--instr-atstart=no",
                                   "--combine-dumps=yes",
                                   "--compress-strings=no",
                                   "--compress-pos=no",
                                   "--callgrind-out-file=" + file,
                                   built("bench_scale"),
                                   preloaded ? "verbs" : "all",
                                   std::to_string(devices),
                                   std::to_string(objects),
                                   "1",
                                   std::to_string(mappings),
                                   "protected"};  // The fake takes such memory.
  if (preloaded)
    command.insert(command.begin(), {built("rdmashim"), "run", "--quiet", "--without", "qp.wr_api", "--"});
  const Output output = host.run(command);
  EXPECT_EQ(output.status, 0) << output.err;

  Counts counts;
  std::string label;
  bool in_shim = false;
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("desc: Trigger")) {
      label = line.find("Client Request: ") != std::string::npos ? line.substr(line.rfind(": ") + 2) : "";
      counts[label] = 0;
    }
    if (line.starts_with("ob=")) in_shim = line.find("/librdmashim") != std::string::npos;
    // The line after this one has the cost of the function that was called.
    if (line.starts_with("calls=")) std::getline(lines, line), line.clear();
    if (in_shim && std::isdigit(line[0]) != 0) counts[label] += std::stol(line.substr(line.find(' ')));
  }
  std::erase_if(counts, [&](const auto& entry) {
    return entry.first.empty() || entry.first.ends_with(" verbs") != preloaded;
  });
  return counts;
}

class Scale : public testing::TestWithParam<bool> {};

TEST_P(Scale, WhatTheShimAddsToACallDoesNotGrowWithTheObjects) {
  const Counts small = count_in_shim(GetParam(), 1, 1, 0);
  const Counts large = count_in_shim(GetParam(), 4, 10'000, 10'000);
  ASSERT_GE(small.size(), 10U);
  for (const auto& [call, count] : small) {
    std::cout << "  " << call << (GetParam() ? ", under the preload: " : ": ") << count << " and "
              << large.at(call) << '\n';
    // To open a device is to look through them all. Otherwise only the place in a hash chain may differ.
    if (!call.starts_with("open_")) {
      EXPECT_LE(large.at(call), count + 400) << call;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Scale, testing::Bool(),
                         [](const auto& way) { return way.param ? "Preloaded" : "Linked"; });

}  // namespace
}  // namespace rdmashim::test
#endif
