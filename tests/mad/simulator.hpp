// ibsim with the topology of fabric.net, and OpenSM on it. Both are private to one test, and end with it.
#pragma once

#include "tests/mad/fabric.hpp"

namespace rdmashim::fake::mad {

class Simulator : public testing::Test {
 protected:
  Simulator();
  ~Simulator() override;

  // Returns when the ports are active and the SA answers.
  void start_manager();

  test::Output run_on(const std::string& node, const Words& argv) const;

 private:
  test::Command on(const std::string& node, const Words& argv) const;
  void start(test::Command command);

  TemporaryFolder folder_;
  std::string socket_ = folder_.path().filename();
  std::vector<pid_t> servers_;
};

}  // namespace rdmashim::fake::mad
