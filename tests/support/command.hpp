// Runs a program as a user would, and collects what it printed.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace rdmashim::test {

struct Command {
  std::vector<std::string> argv;
  std::vector<std::string> env;       // NAME=value, added to this process's environment
  std::function<void()> before_exec;  // runs in the child: drop privilege, set limits, enter namespaces
};

struct Output {
  int status;  // the exit status, or 128 + the signal
  std::string out;
  std::string err;
};

Output run(const Command& command);

// The path of a program of this build.
std::string built(const std::string& program);

}  // namespace rdmashim::test
