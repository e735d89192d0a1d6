// A host with a sysfs of the test's making, and agents that answer as the test says.
#pragma once

#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/mad/world.hpp"
#include "tests/support/command.hpp"
#include "tests/support/reasons.hpp"

namespace rdmashim::fake::mad {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

constexpr std::uint16_t kClassPortInfo = 0x01, kNodeInfo = 0x11, kPortInfo = 0x15;

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// The environment that puts a library in front of a program, also of a sanitized one.
Words preloading(const std::string& library);

class Stopwatch {
 public:
  std::int64_t ms() const {
    return (std::chrono::steady_clock::now() - start_) / std::chrono::milliseconds(1);
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

struct FakePort {
  std::string device = "hca0";
  int number = 1;
  std::string state = "4: ACTIVE";
  std::string link_layer = "InfiniBand";
  int lid = 7;
  int sm_lid = 1;
  bool umad = true;
  bool issm = true;
};

class Fabric : public testing::Test {
 protected:
  Fabric();
  ~Fabric() override;

  // Adds a port, or changes one.
  void set(const FakePort& port);
  void set_down(int number = 1) { set({.number = number, .state = "1: DOWN", .lid = 0, .sm_lid = 0}); }
  void set_ethernet(const std::string& device = "hca0");
  void write(const std::string& path, const std::string& line) const;  // under /sys/class
  void remove(const std::string& path) const;

  void answer(const Answer& how) { world->answers.at(world->answer_count++) = how; }
  const Sent& sent(int index) const { return world->sent.at(index); }

  // `library` is a folder among the fakes, or a whole path.
  static test::Output rdmashim(const Words& arguments, const std::string& library = "umad");

  TemporaryFolder folder;
  SharedWorld world;

 private:
  Words nodes_;
};

}  // namespace rdmashim::fake::mad
