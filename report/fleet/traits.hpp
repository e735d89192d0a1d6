// The parts of a report that bear on how programs behave, as one flat list. It leaves out what only tells one
// host from another: names, GUIDs, addresses, versions and the size of memory. `diff` and `fleet` compare
// these.
#pragma once

#include "probes/report.hpp"

namespace rdmashim {

enum class Tone : std::uint8_t { plain, good, bad, doubtful };

std::string_view name(Tone tone);
Tone tone_of(State state);

inline constexpr std::string_view kNotReported = "not reported";

// It points into the report.
struct Trait {
  std::string_view name;
  std::string value;
  Tone tone = Tone::plain;
  bool unprobed = false;  // a deeper level would give it
  const Verdict* verdict = nullptr;
  std::string_view note = {};

  // What can change while the value stays: the layers that refuse, an attribute's figures.
  std::string detail() const;
  // The detail and the evidence.
  std::string why() const;
};

std::vector<Trait> traits_of(const Report& report);  // the host's own
std::vector<Trait> traits_of(const DeviceReport& device, Level level);

}  // namespace rdmashim
