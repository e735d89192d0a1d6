// rdmashim mad
#include <algorithm>
#include <memory>

#include "cli/command.hpp"
#include "cli/format_table.hpp"
#include "cli/output.hpp"
#include "shim/mad/survey.hpp"

namespace rdmashim::cli {
namespace {

// No argument can hold a NUL, so an empty variable in a script is not taken for an option left out.
constexpr std::string_view kNotGiven{"\0", 1};

struct MadArguments {
  std::string device;
  std::string port{kNotGiven};
  std::string lid{kNotGiven};
  std::string route{kNotGiven};
  std::vector<std::string> classes;
  std::string format = "table";
  std::string timeout = "1";
};

Result<std::optional<std::uint64_t>> parse_number(std::string_view option, const std::string& word,
                                                  std::uint64_t most) {
  if (word == kNotGiven) return std::nullopt;
  const auto number = whole_number(word);
  if (number && *number <= most) return number;
  return fail(
      Error("bad_argument", text("{} is \"{}\"", option, word)).fix(text("give a number, up to {}", most)));
}

Result<mad::SurveyOptions> parse(const MadArguments& arguments) {
  RDMASHIM_TRY(port, parse_number("--port", arguments.port, UINT8_MAX));
  RDMASHIM_TRY(lid, parse_number("--lid", arguments.lid, UINT16_MAX));
  RDMASHIM_TRY(classes, mad::parse_classes(arguments.classes));
  RDMASHIM_TRY(timeout, parse_seconds("--timeout", arguments.timeout));
  return mad::SurveyOptions{
      .device = arguments.device,
      .port = static_cast<std::uint8_t>(port.value_or(0)),
      .lid = lid,
      .route = arguments.route == kNotGiven ? std::nullopt : std::optional(arguments.route),
      .classes = std::move(classes),
      .timeout = timeout};
}

void heading(Page& page, const mad::Survey& survey) {
  constexpr std::size_t kColumn = 9;
  if (const auto& port = survey.port) {
    page.put("From").tab(kColumn).put(text("{} port {}", port->device.name, port->number), Style::bold);
    page.put(text("  {}, {}", name(port->state.value_or(IBV_PORT_NOP)), name(port->link_layer)));
    page.put(port->lid != 0 ? text(", LID {}, subnet manager at LID {}", port->lid, port->sm_lid) : "")
        .end_line();
  }
  if (!survey.skipped.empty())
    page.put("Skipped").tab(kColumn).flow(survey.skipped, kColumn, Style::faint).end_line();
  if (const auto& node = survey.node) {
    page.put("Target").tab(kColumn).put(text("{} {}", node->type, node->guid), Style::bold).put("  ");
    page.put(survey.route ? text("route {}, ", *survey.route) : "");
    page.put(survey.lid ? text("LID {}", *survey.lid) : "no LID").end_line();
  }
}

void row(Page& page, const FeatureVerdict& feature, std::size_t state_column) {
  const Verdict& verdict = feature.verdict;
  std::vector<std::string> masks;
  for (const auto& [member, value] : verdict.values) {
    if (member.starts_with("capability")) masks.push_back(text("{}={:#x}", member, value));
  }
  const Style style = verdict.state == State::supported ? Style::good
                      : conclusive(verdict.state)       ? Style::bad
                                                        : Style::doubtful;
  const std::size_t why_column = state_column + 13;
  page.tab(2).put(feature.id).tab(state_column).put(name(verdict.state), style).tab(why_column);
  page.flow(masks.empty() ? verdict.evidence : join(masks, " "), why_column, Style::faint).end_line();
}

std::string to_table(const mad::Survey& survey, Page page) {
  heading(page, survey);
  if (survey.obstacle) return findings_to_text({{Severity::error, *survey.obstacle}}, std::move(page));
  std::size_t longest = 0;
  for (const FeatureVerdict& feature : survey.features) longest = std::max(longest, feature.id.size());
  page.end_line();
  for (const FeatureVerdict& feature : survey.features) row(page, feature, longest + 4);
  return page.done();
}

// With no class named, the question is only whether the target answers.
Exit outcome(const mad::Survey& survey, bool classes_named) {
  if (const auto& obstacle = survey.obstacle) {
    const ErrorClass kind = obstacle->error_class();
    const bool certain = kind == ErrorClass::unsupported || kind == ErrorClass::unreachable;
    return certain && obstacle->reason != "mad_no_answer" ? Exit::no : Exit::could_not_tell;
  }
  const auto count = [&](State state) {
    return std::ranges::count(survey.features, state,
                              [](const FeatureVerdict& each) { return each.verdict.state; });
  };
  if (!classes_named) return count(State::supported) != 0 ? Exit::yes : Exit::could_not_tell;
  if (count(State::unsupported) != 0) return Exit::no;
  return count(State::supported) == std::ssize(survey.features) ? Exit::yes : Exit::could_not_tell;
}

Result<Exit> run_mad(const MadArguments& arguments) {
  RDMASHIM_TRY(format, choose("format", arguments.format, {"table", "json"}));
  RDMASHIM_TRY(options, parse(arguments));
  RDMASHIM_TRY(survey, mad::survey(options));
  const Destination output;
  RDMASHIM_CHECK(output.write(format == 1 ? mad::to_json(survey, output.is_terminal())
                                          : to_table(survey, Page(output.width(), output.wants_colour()))));
  return outcome(survey, !arguments.classes.empty());
}

const Registration kMad("mad", "Ask which management classes answer at a node", []() -> Command {
  const auto arguments = std::make_shared<MadArguments>();
  return {{{"device", "NAME", "The local device (default: the one with the best port)", &arguments->device},
           {"port", "NUMBER", "The local port (default: the best)", &arguments->port},
           {"lid", "LID", "The target (default: the local port, and for the SA the subnet manager)",
            &arguments->lid},
           {"route", "ROUTE", "The target by directed route, such as 0,1,3", &arguments->route},
           {"class", "CLASS",
            "smp, sa, perf, baseboard, devmgt or congestion (default: these six), or a vendor class such as "
            "0x0a or "
            "0x32:OUI; may be repeated",
            &arguments->classes},
           {"format", "FORMAT", "table (default) or json", &arguments->format},
           {"timeout", "SECONDS", "How long to wait for an answer (default 1)", &arguments->timeout}},
          [arguments] { return run_mad(*arguments); }};
});

}  // namespace
}  // namespace rdmashim::cli
