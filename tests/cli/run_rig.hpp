// Command lines and hosts for the tests of rdmashim run.
#pragma once

#include <filesystem>
#include <stdexcept>

#include "tests/fakes/fake_host.hpp"

namespace rdmashim::test {

using Words = std::vector<std::string>;

inline fake::Host rxe_with(int release, fake::Kernel kernel = fake::kernels::v6_1) {
  return {.kernel = kernel, .library = {release}, .devices = {{"rxe0", fake::drivers::rxe()}}};
}

inline Words under(Words options, const Words& program) {
  options.insert(options.begin(), {built("rdmashim"), "run"});
  options.emplace_back("--");
  options.insert(options.end(), program.begin(), program.end());
  return options;
}

inline Words scene(const std::string& name) { return {built("subject"), name}; }

inline std::size_t count(const std::string& text, const std::string& part) {
  std::size_t found = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

inline std::filesystem::path scratch(const fake::FakeHost& host, const std::string& name) {
  return host.sysfs().parent_path() / name;
}

// The host's own LD_PRELOAD or LD_LIBRARY_PATH, with one more entry.
inline std::string extended(const fake::FakeHost& host, const std::string& variable,
                            const std::string& before, const std::string& after = "") {
  for (const std::string& setting : host.environment()) {
    if (setting.starts_with(variable + "="))
      return std::string(setting).insert(variable.size() + 1, before).append(after);
  }
  throw std::logic_error("the host sets no " + variable);
}

}  // namespace rdmashim::test
