#include "report/writer.hpp"

#include <unistd.h>

#include <ctime>

#include "probes/fallback_table.hpp"
#include "report/json_writer.hpp"
#include "report/lookup.hpp"

namespace rdmashim {
namespace {

void write_values(JsonWriter& json, const std::vector<Quantity>& values) {
  if (values.size() == 1 && values.front().name.empty()) {
    json.value(values.front().value);
    return;
  }
  json.open_object();
  for (const Quantity& quantity : values) json.add(quantity.name, quantity.value);
  json.close_object();
}

void write_attempt(JsonWriter& json, const Attempt& attempt) {
  json.open_object().add("qp_type", attempt.qp_type).add("transition", attempt.transition);
  json.add("state", name(attempt.state)).add_known("reads_back", attempt.reads_back).close_object();
}

void add_feature(JsonWriter& json, const FeatureVerdict& feature) {
  const Verdict& verdict = feature.verdict;
  json.key(feature.id).open_object().add("state", name(verdict.state));
  if (verdict.likely) json.add("likely", true);
  if (feature.others.worst != State::supported) json.add("elsewhere", name(feature.others.worst));
  if (feature.others.likely) json.add("likely_elsewhere", true);
  if (!verdict.refused_by.empty()) json.add_list("refused_by", verdict.refused_by.names());
  json.add_text("evidence", verdict.evidence);
  if (verdict.reason) json.add("reason", (*verdict.reason)->id);
  if (verdict.needs_level) json.add("needs_level", name(*verdict.needs_level));
  if (verdict.state != State::supported) {
    if (const auto fallbacks = fallbacks_for(feature.id); !fallbacks.empty())
      json.add_list("fallbacks", fallbacks);
  }
  if (!verdict.values.empty()) write_values(json.key("value"), verdict.values);
  if (!verdict.attempts.empty()) json.add_list("detail", verdict.attempts, write_attempt);
  json.close_object();
}

void add_limits(JsonWriter& json, const std::vector<Limit>& limits) {
  json.key("limits").open_object();
  for (const Limit& limit : limits) {
    json.key(limit.name).open_object();
    json.add_known("value", limit.value).add("source", name(limit.source)).add_text("note", limit.note);
    if (limit.lifted) json.add("lifted", true);
    if (!limit.per_qp_type.empty()) write_values(json.key("detail"), limit.per_qp_type);
    json.close_object();
  }
  json.close_object();
}

void write_gid(JsonWriter& json, const Gid& gid) {
  json.open_object().add("index", gid.index).add("gid", to_text(gid.value)).add("type", name(gid.type));
  json.add_text("netdev", gid.netdev).close_object();
}

void write_port(JsonWriter& json, const Port& port) {
  json.open_object().add("number", port.number).add("state", name(port.state.value_or(IBV_PORT_NOP)));
  json.add("link_layer", name(port.link_layer)).add_text("rate", port.rate);
  if (port.link_layer == LinkLayer::infiniband) json.add("lid", port.lid).add("sm_lid", port.sm_lid);
  if (port.active_mtu) json.add("active_mtu", mtu_bytes(*port.active_mtu));
  if (!port.foreign_gids.empty()) json.add_list("foreign_gids", port.foreign_gids, write_gid);
  json.add_list("gids", port.gids, write_gid).add("gids_complete", port.gids_complete).close_object();
}

JsonWriter& add_error(JsonWriter& json, const Error& error) {
  json.add("reason", error.reason->id);
  json.add("class", name(error.error_class())).add("layer", name(error.layer));
  if (!error.refused_by.empty()) json.add_list("refused_by", error.refused_by.names());
  json.add_text("device", error.device).add_text("call", error.call).add_text("field", error.field);
  json.add_known("asked", error.asked).add_known("allowed", error.allowed);
  if (error.domain != Domain::none) json.add("domain", name(error.domain)).add("code", error.code);
  if (error.likely) json.add("likely", true);
  return json.add("message", error.message).add("remedy", error.remedy);
}

void write_finding(JsonWriter& json, const Finding& finding) {
  add_error(json.open_object().add("severity", name(finding.severity)), finding.error).close_object();
}

void write_device(JsonWriter& json, const DeviceReport& device) {
  json.open_object().add("name", device.name).add("driver", device.driver);
  json.add("transport", device.iwarp ? "iwarp" : "ib");
  json.add_text("node_guid", device.node_guid).add_text("firmware", device.firmware);
  if (device.era) json.add("uverbs_era", std::string(1, static_cast<char>(*device.era)));
  json.add_list("ports", device.ports, write_port).key("features").open_object();
  for (const FeatureVerdict& feature : device.features) add_feature(json, feature);
  add_limits(json.close_object(), device.limits);
  json.close_object();
}

JsonWriter& add_host_and_findings(JsonWriter& json, const Report& report) {
  const HostReport& host = report.host;
  json.key("host").open_object().add("name", host.name).add("kernel", host.kernel);
  add_limits(json.add_text("libibverbs", host.library), host.limits);
  return json.close_object().add_list("findings", all_findings(report), write_finding);
}

}  // namespace

std::string to_json(const Report& report, bool indented) {
  JsonWriter json;
  json.open_object().add("schema", kSchema).add("level", name(report.level));
  add_host_and_findings(json, report).add_list("devices", report.devices, write_device);
  return json.close_object().done(indented);
}

JsonWriter& add_verdicts(JsonWriter& json, const std::vector<Finding>& findings,
                         const std::vector<FeatureVerdict>& features) {
  json.add_list("findings", findings, write_finding).key("features").open_object();
  for (const FeatureVerdict& feature : features) add_feature(json, feature);
  return json.close_object();
}

std::string findings_to_json(const Report& report, bool indented) {
  JsonWriter json;
  return add_host_and_findings(json.open_object().add("schema", kSchema), report)
      .close_object()
      .done(indented);
}

std::string to_json_line(const Error& error, std::string_view fallback) {
  JsonWriter json;
  json.open_object().add("time", std::time(nullptr)).add("pid", getpid()).add_text("fallback", fallback);
  return add_error(json, error).close_object().done(false);
}

}  // namespace rdmashim
