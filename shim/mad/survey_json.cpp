#include "report/json_writer.hpp"
#include "report/writer.hpp"
#include "shim/mad/survey.hpp"

namespace rdmashim::mad {
namespace {

void add_target(JsonWriter& json, const Survey& survey) {
  json.key("target").open_object().add_known("lid", survey.lid).add_known("route", survey.route);
  if (const auto& node = survey.node) {
    json.add("node_type", node->type).add("node_guid", node->guid).add("port_guid", node->port_guid);
    json.add("ports", node->ports).add("vendor_id", node->vendor_id).add("device_id", node->device_id);
  }
  json.close_object();
}

}  // namespace

std::string to_json(const Survey& survey, bool indented) {
  JsonWriter json;
  json.open_object().add("schema", kSchema);
  if (survey.port) json.add("device", survey.port->device.name).add("port", survey.port->number);
  add_target(json.add_text("skipped", survey.skipped), survey);
  std::vector<Finding> findings;
  if (survey.obstacle) findings.push_back({Severity::error, *survey.obstacle});
  return add_verdicts(json, findings, survey.features).close_object().done(indented);
}

}  // namespace rdmashim::mad
