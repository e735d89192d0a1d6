#include "report/reader.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <set>

#include "probes/catalog.hpp"
#include "probes/limit_table.hpp"
#include "report/input.hpp"
#include "report/json_reader.hpp"
#include "report/json_writer.hpp"
#include "report/lookup.hpp"
#include "report/writer.hpp"

namespace rdmashim {
namespace {

constexpr std::array kStates{State::supported, State::unsupported, State::ignored, State::blocked,
                             State::unknown};
constexpr std::array kLevels{Level::kernel, Level::context, Level::objects, Level::traffic};
constexpr std::array kSources{Source::advertised, Source::measured, Source::computed, Source::unlimited,
                              Source::unstated};
constexpr std::array kSeverities{Severity::warning, Severity::error};
constexpr std::array kLayers{Layer::driver, Layer::kernel, Layer::provider,   Layer::library,
                             Layer::host,   Layer::fabric, Layer::application};
constexpr std::array kDomains{Domain::error_number, Domain::wc_status, Domain::umad_status,
                              Domain::mad_status};
constexpr std::array kPortStates{IBV_PORT_ACTIVE, IBV_PORT_DOWN, IBV_PORT_INIT, IBV_PORT_ARMED,
                                 IBV_PORT_ACTIVE_DEFER};
constexpr std::array kLinkLayers{LinkLayer::infiniband, LinkLayer::ethernet};
constexpr std::array kGidTypes{GidType::ib, GidType::roce_v1, GidType::roce_v2, GidType::iwarp};

// Empty for a word that this release does not know.
template <class T, std::size_t kCount>
std::optional<T> known(const JsonNode& node, const std::array<T, kCount>& values) {
  if (!node) return std::nullopt;
  const std::string word = lower_case(node.string());
  const auto found = std::ranges::find(values, word, [](T value) { return name(value); });
  return found == values.end() ? std::nullopt : std::optional(*found);
}

// For the words on which an answer rests, and which therefore cannot be passed over.
template <class T, std::size_t kCount>
T one_of(const JsonNode& node, const std::array<T, kCount>& values) {
  if (const auto value = known(node, values)) return *value;
  std::array<std::string_view, kCount> names;
  std::ranges::transform(values, names.begin(), [](T value) { return name(value); });
  node.complain(text("is \"{}\", and should be one of: {}", node.string().substr(0, 64), join(names)));
  return values.back();
}

Layers read_layers(const JsonNode& node) {
  Layers layers;
  for (const auto layer : node.items([](const JsonNode& item) { return known(item, kLayers); })) {
    if (layer) layers |= *layer;
  }
  return layers;
}

Quantity read_quantity(const JsonNode& node) { return {std::string(node.key()), node.number().value_or(0)}; }

std::vector<Quantity> read_values(const JsonNode& node) {
  if (!node || node.is_object()) return node.members(read_quantity);
  return {{"", node.number().value_or(0)}};
}

Attempt read_attempt(const JsonNode& node) {
  const JsonNode reads_back = node["reads_back"];
  return {std::string(node.required("qp_type").string()), std::string(node.required("transition").string()),
          one_of(node.required("state"), kStates),
          reads_back ? std::optional(reads_back.flag()) : std::nullopt};
}

FeatureVerdict read_feature(const JsonNode& node) {
  const JsonNode reason = node["reason"];
  return {lower_case(node.key()),
          {.state = one_of(node.required("state"), kStates),
           .refused_by = read_layers(node["refused_by"]),
           .likely = node["likely"].flag(),
           .evidence = std::string(node["evidence"].string()),
           .reason = reason ? Reason::find(reason.string()) : std::nullopt,
           .needs_level = known(node["needs_level"], kLevels),
           .attempts = node["detail"].items(read_attempt),
           .values = read_values(node["value"])},
          {node["elsewhere"] ? one_of(node["elsewhere"], kStates) : State::supported,
           node["likely_elsewhere"].flag()}};
}

// Puts entries in the order of their table, whatever a tool has done to the keys, and the rest after them.
template <class Key, class Entry>
std::vector<Entry> in_table_order(const JsonNode& node, std::vector<Entry> entries, std::string Entry::*id) {
  std::vector<Entry*> known_entries(Key::kCount);
  std::vector<Entry*> others;
  std::set<std::string_view> other_ids;
  std::size_t next = 0;
  for (Entry& entry : entries) {
    const auto key =
        next < Key::kCount && Key::at(next)->id == entry.*id ? Key::at(next) : Key::find(entry.*id);
    if (key) next = key->index() + 1;
    if (!key) {
      entry.*id = as_utf8(entry.*id);  // Two that would be written alike are the same.
      others.push_back(&entry);
    }
    const bool repeated = key ? std::exchange(known_entries[key->index()], &entry) != nullptr
                              : !other_ids.insert(entry.*id).second;
    // Programs differ on which of two answers counts, so neither does.
    if (repeated) node.complain(text("has \"{}\" twice", (entry.*id).substr(0, 64)));
  }
  std::erase(known_entries, nullptr);
  known_entries.insert(known_entries.end(), others.begin(), others.end());
  if (std::ranges::is_sorted(known_entries)) return entries;
  std::vector<Entry> ordered;
  ordered.reserve(entries.size());
  for (Entry* entry : known_entries) ordered.push_back(std::move(*entry));
  return ordered;
}

std::vector<FeatureVerdict> read_features(const JsonNode& node) {
  return in_table_order<Feature>(node, node.members(read_feature), &FeatureVerdict::id);
}

Limit read_limit(const JsonNode& node) {
  Limit limit{
      .name = lower_case(node.key()),
      .source = one_of(node.required("source"), kSources),
      .per_qp_type = node["detail"].members(read_quantity),
      .note = std::string(node["note"].string()),
      // Some stored reports have only the note.
      .lifted = node["lifted"].flag() || node["note"].string() == "CAP_IPC_LOCK lifts it for this process"};
  if (limit.source != Source::unlimited && limit.source != Source::unstated)
    limit.value = node.required("value").number();
  return limit;
}

std::vector<Limit> read_limits(const JsonNode& node) {
  return in_table_order<LimitName>(node, node.members(read_limit), &Limit::name);
}

Gid read_gid(const JsonNode& node) {
  Gid gid{.index = node.required("index").number<std::uint32_t>().value_or(0),
          .type = known(node["type"], kGidTypes).value_or(GidType{}),
          .netdev = std::string(node["netdev"].string())};
  const JsonNode address = node.required("gid");
  if (inet_pton(AF_INET6, std::string(address.string()).c_str(), gid.value.raw) != 1)
    address.complain("should be an IPv6 address");
  return gid;
}

std::optional<ibv_mtu> read_mtu(const JsonNode& node) {
  const auto bytes = node.number();
  for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
    if (bytes == mtu_bytes(mtu)) return mtu;
  }
  return std::nullopt;
}

Port read_port(const JsonNode& node) {
  return {.number = node.required("number").number<std::uint8_t>().value_or(0),
          .state = known(node["state"], kPortStates),
          .link_layer = known(node["link_layer"], kLinkLayers).value_or(LinkLayer::unknown),
          .rate = std::string(node["rate"].string()),
          .lid = node["lid"].number<std::uint16_t>().value_or(0),
          .sm_lid = node["sm_lid"].number<std::uint16_t>().value_or(0),
          .active_mtu = read_mtu(node["active_mtu"]),
          .gids = node["gids"].items(read_gid),
          .gids_complete = node["gids_complete"].flag(),
          .foreign_gids = node["foreign_gids"].items(read_gid)};
}

std::optional<Era> read_era(const JsonNode& node) {
  const std::string_view letter = node.string();
  if (letter.size() != 1 || letter[0] < 'A' || letter[0] > 'Z') return std::nullopt;
  return static_cast<Era>(letter[0]);
}

DeviceReport read_device(const JsonNode& node) {
  return {.name = std::string(node.required("name").string()),
          .driver = std::string(node["driver"].string()),
          .node_guid = std::string(node["node_guid"].string()),
          .firmware = std::string(node["firmware"].string()),
          .iwarp = lower_case(node["transport"].string()) == "iwarp",
          .era = read_era(node["uverbs_era"]),
          .ports = node["ports"].items(read_port),
          .features = read_features(node.required("features")),
          .limits = read_limits(node["limits"])};
}

Finding read_finding(const JsonNode& node) {
  Error error(Reason::find(node.required("reason").string()).value_or(Reason("unexplained")),
              std::string(node["message"].string()));
  error.layer = known(node["layer"], kLayers).value_or(error.layer);
  error.refused_by = read_layers(node["refused_by"]);
  error.domain = known(node["domain"], kDomains).value_or(Domain::none);
  error.code = node["code"].integer();
  error.likely = node["likely"].flag();
  error.asked = node["asked"].number();
  error.allowed = node["allowed"].number();
  error.call = node["call"].string();
  error.device = node["device"].string();
  error.field = node["field"].string();
  error.remedy = node["remedy"].string();
  return {one_of(node.required("severity"), kSeverities), std::move(error)};
}

HostReport read_host(const JsonNode& node) {
  return {.name = std::string(node.required("name").string()),
          .kernel = std::string(node["kernel"].string()),
          .library = std::string(node["libibverbs"].string()),
          .limits = read_limits(node["limits"])};
}

Report read_fields(const JsonNode& root) {
  Report report{.level = one_of(root.required("level"), kLevels),
                .host = read_host(root.required("host")),
                .devices = root.required("devices").items(read_device)};
  for (Finding& finding : root["findings"].items(read_finding)) {
    const auto device = std::ranges::find(report.devices, finding.error.device, &DeviceReport::name);
    (device != report.devices.end() ? device->findings : report.findings).push_back(std::move(finding));
  }
  for (DeviceReport& device : report.devices) apply_trials(device);
  return report;
}

// The text of one report, and where it came from.
struct Record {
  std::string_view content;
  std::string_view file;
  std::size_t line;
  std::size_t start = 0;  // of the JSON
  std::string_view host;  // from pdsh's prefix

  std::string place(std::optional<std::size_t> offset = {}) const {
    const std::string_view before = content.substr(0, start + offset.value_or(0));
    std::string where = text("{}:{}", file, line + std::ranges::count(before, '\n'));
    if (offset) where += text(":{}", before.size() - before.rfind('\n'));
    return host.empty() ? where : text("{} (host {})", where, host);
  }
};

void find_start(Record& record) {
  constexpr std::string_view kSpace = " \t\r\n";
  std::string_view& content = record.content;
  if (content.starts_with(kByteOrderMark)) content.remove_prefix(kByteOrderMark.size());
  record.start = std::min(content.find_first_not_of(kSpace), content.size());
  record.host = host_prefix(content.substr(record.start));
  if (record.host.empty()) return;
  record.start =
      std::min(content.find_first_not_of(kSpace, record.start + record.host.size() + 1), content.size());
}

// Says what the text is instead, since that is often an error message from the host.
Error not_an_object(const Record& record) {
  const std::string_view rest = record.content.substr(record.start);
  const auto refuse = [&](std::string_view what) {
    return Error("bad_report", text("{}: {}", record.place(), what));
  };
  if (rest.empty()) return refuse("there is no report");
  if (rest.starts_with("\xFF\xFE") || rest.starts_with("\xFE\xFF"))
    return refuse("the text is UTF-16").fix("save it as UTF-8: `iconv -f UTF-16 -t UTF-8`");
  if (rest.starts_with('['))
    return refuse("this is an array, not a report").fix("put one report on each line: `jq -c '.[]'`");
  // pdsh keeps the last 128 KiB of a line.
  if (!record.host.empty() && rest.size() > 100'000)
    return refuse("pdsh has cut the start off a long line")
        .fix("collect with `rdmashim probe --format json --indent`");
  return refuse(text("this is not a report: {}",
                     as_utf8(rest.substr(0, std::min<std::size_t>(rest.find_first_of("\r\n"), 100)))));
}

Error bad_syntax(const Record& record, const rapidjson::ParseResult& outcome) {
  const std::string place = record.place(outcome.Offset());
  if (outcome.Code() == rapidjson::kParseErrorTermination) {
    return {"input_too_large", text("{}: it is past the limit of {} levels of nesting, or of {} values",
                                    place, JsonDocument::kDeepest, JsonDocument::kMostValues)};
  }
  if (outcome.Code() == rapidjson::kParseErrorDocumentRootNotSingular) {
    return Error("bad_report", text("{}: more text follows the report", place))
        .fix("give one report; `rdmashim fleet` takes many, each starting on a line of its own");
  }
  if (record.content.find_first_not_of(" \t\r\n", record.start + outcome.Offset()) == std::string_view::npos)
    return {"bad_report", text("{}: the report is cut short", place)};
  std::string what = lower_case(rapidjson::GetParseError_En(outcome.Code()));
  what.pop_back();
  return {"bad_report", text("{}: {}", place, what)};
}

}  // namespace

std::string_view host_prefix(std::string_view line) {
  constexpr std::size_t kLongestHost = 255;
  const std::string_view word = line.substr(0, line.substr(0, kLongestHost + 2).find_first_of(" \t\r\n{\""));
  const bool stands_alone =
      word.size() == line.size() || line[word.size()] == ' ' || line[word.size()] == '\t';
  return word.ends_with(':') && stands_alone && word.size() <= kLongestHost + 1
             ? word.substr(0, word.size() - 1)
             : "";
}

Result<Report> parse_report(std::string_view content, std::string_view file, std::size_t line) {
  Record record{content, file, line};
  find_start(record);
  std::string json(record.content.substr(record.start));
  if (!json.starts_with('{')) return fail(not_an_object(record));
  JsonDocument document;
  if (const auto outcome = document.parse(json); outcome.IsError()) return fail(bad_syntax(record, outcome));

  std::string fault;
  const JsonNode root(document, fault);
  const std::uint64_t schema = root.required("schema").number().value_or(kSchema);
  if (schema > kSchema) {
    return fail(Error("report_too_new", text("{}: the report has schema {}, and this release reads schema {}",
                                             record.place(), schema, kSchema))
                    .in("schema", schema, kSchema));
  }
  if (schema == 0) root["schema"].complain("is 0, which no release has written");
  Report report = read_fields(root);
  if (!fault.empty()) return fail(Error("bad_report", text("{}: {}", record.place(), fault)));
  if (!record.host.empty()) report.host.name = record.host;
  return report;
}

Result<Report> read_report(const std::string& path) {
  RDMASHIM_TRY(input, Input::open(path));
  RDMASHIM_TRY(content, input.read_all(kLargestReport));
  return parse_report(content, input.name(), 1);
}

}  // namespace rdmashim
