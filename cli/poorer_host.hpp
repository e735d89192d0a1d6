// Implements `run --as`: the settings that make this host look like the one in a report.
#pragma once

#include "probes/report.hpp"

namespace rdmashim {

struct PoorerHost {
  // Derives the settings. With several devices, it withholds what any lacks, and takes the lowest limits.
  static Result<PoorerHost> from(const Report& report);

  // Lowers memlock for this process, and the programs that it runs.
  void lower_memlock() const;

  std::string without;  // for RDMASHIM_WITHOUT
  std::string limits;   // for RDMASHIM_LIMITS
  std::optional<std::uint64_t> memlock;
};

}  // namespace rdmashim
