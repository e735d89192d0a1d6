// Which management classes answer at a target. It sends only Gets of NodeInfo, PortInfo and ClassPortInfo.
#pragma once

#include <chrono>

#include "compat/umad_ports.hpp"
#include "probes/report.hpp"

namespace rdmashim::mad {

struct AskedClass {
  std::string id;  // "mad.perf"
  std::uint8_t number;
  std::uint32_t oui = 0;
};

// From names, and from vendor classes as 0x0A or 0x32:OUI. No words mean every class but the vendors'.
Result<std::vector<AskedClass>> parse_classes(const std::vector<std::string>& words);

struct SurveyOptions {
  std::string device;
  std::uint8_t port = 0;
  std::optional<std::uint64_t> lid;
  std::optional<std::string> route;
  std::vector<AskedClass> classes;
  std::chrono::milliseconds timeout{};
};

struct Node {
  std::string_view type;
  std::string guid;
  std::string port_guid;
  std::uint64_t ports;
  std::uint64_t vendor_id;
  std::uint64_t device_id;
};

struct Survey {
  std::optional<UmadPort> port;  // the local one
  std::string skipped;
  std::optional<std::string> route;  // of the target
  std::optional<std::uint16_t> lid;
  std::optional<Node> node;
  std::vector<FeatureVerdict> features;
  std::optional<Error> obstacle;  // why no class could be asked
};

// It fails only for wrong options.
Result<Survey> survey(const SurveyOptions& options);

std::string to_json(const Survey& survey, bool indented);

}  // namespace rdmashim::mad
