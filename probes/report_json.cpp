#include "probes/report_json.hpp"

#define JSON_NO_IO
#include <unistd.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "probes/fallback_table.hpp"

namespace rdmashim {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSchema = 1;

// Keys are known to differ, and an ordered object would search all of them for each new one.
class Object {
 public:
  explicit Object(std::size_t size = 4) { members().reserve(size); }

  Object& add(std::string_view key, Json value) {
    members().Container::emplace_back(key, std::move(value));
    return *this;
  }
  Object& add_text(std::string_view key, std::string_view value) {
    return value.empty() ? *this : add(key, value);
  }
  template <class T>
  Object& add_known(std::string_view key, const std::optional<T>& value) {
    return value ? add(key, *value) : *this;
  }
  Json done() { return std::move(json_); }

 private:
  Json::object_t& members() { return json_.get_ref<Json::object_t&>(); }
  Json json_ = Json::value_t::object;
};

Json json(const Attempt& attempt);
Json json(const Gid& gid);
Json json(const Port& port);
Json json(const Finding& finding);
Json json(const DeviceReport& device);

template <class T>
Json list(const std::vector<T>& items) {
  Json array = Json::value_t::array;
  for (const T& item : items) array.push_back(json(item));
  return array;
}

Json json(const std::vector<Quantity>& values) {
  if (values.size() == 1 && values.front().name.empty()) return values.front().value;
  Object object(values.size());
  for (const Quantity& quantity : values) object.add(quantity.name, quantity.value);
  return object.done();
}

Json json(const Attempt& attempt) {
  return Object()
      .add("qp_type", attempt.qp_type)
      .add("transition", attempt.transition)
      .add("state", name(attempt.state))
      .add_known("reads_back", attempt.reads_back)
      .done();
}

Json json(const FeatureVerdict& feature) {
  const Verdict& verdict = feature.verdict;
  Object object(6);
  object.add("state", name(verdict.state));
  if (verdict.likely) object.add("likely", true);
  if (!verdict.refused_by.empty()) object.add("refused_by", verdict.refused_by.names());
  object.add_text("evidence", verdict.evidence);
  if (verdict.reason) object.add("reason", (*verdict.reason)->id);
  if (verdict.needs_level) object.add("needs_level", name(*verdict.needs_level));
  if (verdict.state != State::supported) {
    if (const auto fallbacks = fallbacks_for(feature.id); !fallbacks.empty())
      object.add("fallbacks", fallbacks);
  }
  if (!verdict.values.empty()) object.add("value", json(verdict.values));
  if (!verdict.attempts.empty()) object.add("detail", list(verdict.attempts));
  return object.done();
}

Json json(const std::vector<Limit>& limits) {
  Object all(limits.size());
  for (const Limit& limit : limits) {
    Object object;
    object.add_known("value", limit.value).add("source", name(limit.source)).add_text("note", limit.note);
    if (!limit.per_qp_type.empty()) object.add("detail", json(limit.per_qp_type));
    all.add(limit.name, object.done());
  }
  return all.done();
}

Json json(const Gid& gid) {
  return Object()
      .add("index", gid.index)
      .add("gid", to_text(gid.value))
      .add("type", name(gid.type))
      .add_text("netdev", gid.netdev)
      .done();
}

Json json(const Port& port) {
  Object object(10);
  object.add("number", port.number).add("state", name(port.state.value_or(IBV_PORT_NOP)));
  object.add("link_layer", name(port.link_layer)).add_text("rate", port.rate);
  if (port.link_layer == LinkLayer::infiniband) object.add("lid", port.lid).add("sm_lid", port.sm_lid);
  if (port.active_mtu) object.add("active_mtu", mtu_bytes(*port.active_mtu));
  return object.add("gids", list(port.gids)).add("gids_complete", port.gids_complete).done();
}

Object& add_error(Object& object, const Error& error) {
  object.add("reason", error.reason->id);
  object.add("class", name(error.error_class())).add("layer", name(error.layer));
  if (!error.refused_by.empty()) object.add("refused_by", error.refused_by.names());
  object.add_text("device", error.device).add_text("call", error.call).add_text("field", error.field);
  object.add_known("asked", error.asked).add_known("allowed", error.allowed);
  if (error.domain != Domain::none) object.add("domain", name(error.domain)).add("code", error.code);
  if (error.likely) object.add("likely", true);
  return object.add("message", error.message).add("remedy", error.remedy);
}

Json json(const Finding& finding) {
  return add_error(Object(16).add("severity", name(finding.severity)), finding.error).done();
}

// Host and device names are any bytes that the administrator chose.
std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json json(const DeviceReport& device) {
  Object features(device.features.size());
  for (const FeatureVerdict& feature : device.features) features.add(feature.id, json(feature));
  Object object(10);
  object.add("name", device.name)
      .add("driver", device.driver)
      .add("transport", device.iwarp ? "iwarp" : "ib");
  object.add_text("node_guid", device.node_guid).add_text("firmware", device.firmware);
  if (device.era) object.add("uverbs_era", std::string(1, static_cast<char>(*device.era)));
  object.add("ports", list(device.ports)).add("features", features.done());
  return object.add("limits", json(device.limits)).done();
}

Json json(const HostReport& host) {
  return Object()
      .add("name", host.name)
      .add("kernel", host.kernel)
      .add_text("libibverbs", host.library)
      .add("limits", json(host.limits))
      .done();
}

}  // namespace

std::string to_json(const Report& report, bool indented) {
  Object object(5);
  object.add("schema", kSchema).add("level", name(report.level)).add("host", json(report.host));
  object.add("findings", list(all_findings(report))).add("devices", list(report.devices));
  return dump(object.done(), indented ? 2 : -1);
}

std::string findings_to_json(const Report& report, bool indented) {
  return dump(Object()
                  .add("schema", kSchema)
                  .add("host", json(report.host))
                  .add("findings", list(all_findings(report)))
                  .done(),
              indented ? 2 : -1);
}

std::string to_json_line(const Error& error, std::string_view fallback) {
  Object object(20);
  object.add("time", std::time(nullptr)).add("pid", getpid()).add_text("fallback", fallback);
  return dump(add_error(object, error).done(), -1);
}

}  // namespace rdmashim
