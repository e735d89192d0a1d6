#include "cli/format_labels.hpp"

#include <algorithm>

#include "report/gate/conditions.hpp"
#include "report/lookup.hpp"

namespace rdmashim::cli {
namespace {

// Without it, a feature that could not be probed would look like one that the host lacks.
constexpr std::string_view kIncomplete = "could_not_tell";
constexpr std::size_t kLongestLabel = 63;
constexpr std::size_t kLargestFeatureFile = std::size_t{64} << 10;

bool is_alphanumeric(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9');
}

// A saved report can hold any id. Changing one could make it pass for another, so it is left out instead.
bool is_plain_id(std::string_view id) {
  return !id.empty() && id.size() <= kLongestLabel && is_alphanumeric(id.front()) &&
         is_alphanumeric(id.back()) && std::ranges::all_of(id, [](char letter) {
           return is_alphanumeric(letter) || letter == '.' || letter == '_';
         });
}

// Kubernetes also wants a letter or a digit at each end.
std::string label_value(std::string_view words) {
  std::string value(words.substr(0, kLongestLabel));
  std::ranges::replace_if(
      value, [](char letter) { return !is_alphanumeric(letter) && letter != '.' && letter != '-'; }, '_');
  value.erase(value.find_last_not_of("._-") + 1);
  return value.erase(0, value.find_first_not_of("._-"));
}

std::vector<std::string_view> supported_ids(const DeviceReport* device) {
  std::vector<std::string_view> ids;
  if (device == nullptr) return ids;
  for (const ConditionRow& condition : conditions::kRows) {
    if (condition.find(*device).state == State::supported) ids.push_back(condition.id);
  }
  for (const auto& [id, verdict, others] : device->features) {
    if (verdict.state == State::supported && is_plain_id(id)) ids.push_back(id);
  }
  return ids;
}

class FeatureFile {
 public:
  // The reader drops a file that is too large as a whole.
  void add(std::string_view name, std::string_view value) {
    const std::string label = text("rdmashim.{}", name);
    const std::string line = text("{}={}\n", label, label_value(value));
    if (is_plain_id(label) && text_.size() + line.size() <= kLargestFeatureFile) text_ += line;
  }

  // Selectors compare signed 64-bit numbers, so the largest of those stands for "unlimited".
  void add(const Limit& limit) {
    if (const auto value = effective_value(limit))
      add(limit.name, std::to_string(std::min<std::uint64_t>(*value, INT64_MAX)));
  }

  std::string done() { return std::move(text_); }

 private:
  std::string text_;
};

}  // namespace

std::string to_nfd(const Report& report) {
  const DeviceReport* device = most_capable(report);
  FeatureFile file;
  if (const auto trouble = why_incomplete(report)) file.add(kIncomplete, trouble->reason->id);
  file.add("devices", std::to_string(report.devices.size()));
  for (const Limit& limit : report.host.limits) file.add(as_applied(limit, device));
  if (device == nullptr) return file.done();
  file.add("device", device->name);
  file.add("driver", device->driver);
  for (const Limit& limit : device->limits) file.add(limit);
  for (const std::string_view id : supported_ids(device)) file.add(id, "true");
  return file.done();
}

std::string to_slurm(const Report& report) {
  std::string lines = why_incomplete(report) ? text("{}\n", kIncomplete) : "";
  for (const std::string_view id : supported_ids(most_capable(report))) lines.append(id) += '\n';
  return lines;
}

}  // namespace rdmashim::cli
