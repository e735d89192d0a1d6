// A program's requirements of a host, and their parser.
#pragma once

#include <variant>

#include "probes/catalog.hpp"
#include "probes/fallback_table.hpp"
#include "probes/limit_table.hpp"
#include "report/gate/conditions.hpp"

namespace rdmashim {

// A limit must lie between these two, both included.
struct Bound {
  LimitName limit;
  std::uint64_t least = 0;
  std::uint64_t most = kUnlimited;

  bool of_host() const { return limit == "memlock"; }
};

struct Requirement {
  std::string text;  // the canonical spelling
  std::variant<Feature, Condition, Bound> subject;
  bool preferred = false;

  // The depth of probing that settles it on a current kernel.
  Level level() const;
  bool needs_device() const;
};

struct Requirements {
  std::vector<Requirement> lines;
  FallbackChoice fallbacks;
  bool certain = false;  // a verdict that is only likely settles nothing

  // Lists are separated by commas or spaces, in any letter case. An empty list of requirements is an error,
  // so that an empty variable in a script cannot open the gate.
  Result<> add(std::string_view list, bool preferred);
};

}  // namespace rdmashim
