// Timing and counting, for the benchmarks' programs.
#pragma once

#include <valgrind/callgrind.h>

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <string>
#include <vector>

namespace rdmashim::bench {

using Samples = std::vector<double>;

inline void require(bool worked, const char* what) {
  if (!worked) throw std::runtime_error(std::string(what) + " failed");
}

inline double median(Samples samples) {
  std::ranges::sort(samples);
  return samples.at(samples.size() / 2);
}

// Nanoseconds. Under callgrind it also dumps the instructions, with the label.
template <class Work>
double measure(const std::string& label, Work work) {
  const auto start = std::chrono::steady_clock::now();
  CALLGRIND_ZERO_STATS;
  const bool worked = work();
  CALLGRIND_DUMP_STATS_AT(label.c_str());
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  require(worked, label.c_str());
  return elapsed.count();
}

}  // namespace rdmashim::bench
