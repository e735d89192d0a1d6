// The settings that make this host look like the one in a report.
#pragma once

#include "probes/report.hpp"

namespace rdmashim {

struct PoorerHost {
  // Where the report has several devices, it takes what any of them lacks, and the lowest of their limits.
  static Result<PoorerHost> from(const Report& report);

  // For this process, and the programs that it runs.
  void lower_memlock() const;

  std::string without;  // for RDMASHIM_WITHOUT
  std::string limits;   // for RDMASHIM_LIMITS
  std::optional<std::uint64_t> memlock;
};

}  // namespace rdmashim
