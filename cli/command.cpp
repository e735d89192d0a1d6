#include "cli/command.hpp"

#include <getopt.h>

#include <algorithm>
#include <set>

#include "cli/output.hpp"
#include "cli/page.hpp"

namespace rdmashim::cli {
namespace {

// Above every character, so that getopt's answer is an option's index and nothing else.
constexpr int kFirstOption = 256;

constinit const Registration* last_registered = nullptr;

std::string help_text(const Registration& entry, const Command& command) {
  constexpr std::size_t kHelpColumn = 24;
  Page page(Destination().width(), false);
  page.put(text("Usage: rdmashim {}{} {}", entry.name, command.options.empty() ? "" : " [OPTION]...",
                command.operand_names))
      .end_line();
  page.put(entry.help).end_line().end_line();
  for (const Option& option : command.options) {
    page.tab(2).put(text("--{} {}", option.name, option.value_name));
    page.tab(kHelpColumn).flow(option.help, kHelpColumn).end_line();
  }
  return page.done();
}

Error wrong_option(const Command& command, std::string_view word) {
  std::vector<std::string> names;
  names.reserve(command.options.size() + 1);
  for (const Option& option : command.options) names.push_back(text("--{}", option.name));
  names.emplace_back("--help");
  return unknown_name("option", word.substr(0, word.find('=')), {names.begin(), names.end()});
}

// Of two settings the last counts, but a file would be passed over without a word.
Result<> check_repeat(const Option& option, std::set<const Option*>& seen) {
  if (seen.insert(&option).second || !std::holds_alternative<FileName>(option.target)) return {};
  return fail(Error("bad_argument", text("--{} is given twice", option.name)).fix("give it once"));
}

void store(const Option& option, const char* value) {
  if (bool* const* flag = std::get_if<bool*>(&option.target)) {
    **flag = true;
  } else if (const auto* file = std::get_if<FileName>(&option.target)) {
    *file->path = value;
  } else if (std::string* const* word = std::get_if<std::string*>(&option.target)) {
    **word = value;
  } else {
    auto& list = *std::get<std::vector<std::string>*>(option.target);
    const auto items = split(value, ", ");
    list.insert(list.end(), items.begin(), items.end());
    if (items.empty()) list.emplace_back();  // An empty variable in a script must not come to mean "all".
  }
}

}  // namespace

Registration::Registration(std::string_view command_name, std::string_view command_help,
                           Command (*make_command)()) noexcept
    : name(command_name),
      help(command_help),
      make(make_command),
      next(std::exchange(last_registered, this)) {}

std::vector<const Registration*> Registration::all() {
  std::vector<const Registration*> entries;
  for (const Registration* entry = last_registered; entry != nullptr; entry = entry->next)
    entries.push_back(entry);
  std::ranges::sort(entries, {}, &Registration::name);
  return entries;
}

Result<std::chrono::milliseconds> parse_seconds(std::string_view option, const std::string& word) {
  char* end = nullptr;
  const double seconds = std::strtod(word.c_str(), &end);
  if (*end == '\0' && seconds >= 0.001 && seconds <= 3600)
    return std::chrono::milliseconds(static_cast<std::int64_t>(seconds * 1000));
  return fail(
      Error("bad_argument", text("{} is \"{}\"", option, word)).fix("give seconds, from 0.001 to 3600"));
}

Result<Exit> execute(const Registration& entry, int argc, char** argv) {
  const Command command = entry.make();
  std::vector<option> known{{"help", no_argument, nullptr, 'h'}};
  for (const Option& each : command.options) {
    const int takes = std::holds_alternative<bool*>(each.target) ? no_argument : required_argument;
    known.push_back({each.name, takes, nullptr, kFirstOption + static_cast<int>(known.size()) - 1});
  }
  known.push_back({});

  std::set<const Option*> seen;
  // With a leading '-', getopt hands over each operand in its place, as the value of option 1.
  const char* letters = command.operands != nullptr && !command.operands_end_options ? "-:h" : "+:h";
  for (int at = 1, found = 0; (found = getopt_long(argc, argv, letters, known.data(), nullptr)) != -1;
       at = optind) {
    if (found == 1 && command.operands != nullptr) {
      command.operands->emplace_back(optarg);
      continue;
    }
    if (found == 'h') return Destination().write(help_text(entry, command)).map([] { return Exit::yes; });
    if (found == '?' && optopt < kFirstOption) return fail(wrong_option(command, argv[at]));
    const Option& given = command.options.at((found < kFirstOption ? optopt : found) - kFirstOption);
    if (found < kFirstOption) {
      return fail(
          Error("bad_argument", text("--{} {} a value", given.name, found == ':' ? "needs" : "does not take"))
              .fix(text("--{} {}: {}", given.name, given.value_name, given.help)));
    }
    RDMASHIM_CHECK(check_repeat(given, seen));
    store(given, optarg);
  }
  if (command.operands == nullptr && optind < argc) return fail(wrong_option(command, argv[optind]));
  if (command.operands != nullptr)
    command.operands->insert(command.operands->end(), argv + optind, argv + argc);
  return command.run();
}

Result<std::size_t> choose(std::string_view kind, std::string_view word,
                           const std::vector<std::string_view>& valid) {
  const auto found = std::ranges::find(valid, lower_case(word));
  if (found == valid.end()) return fail(unknown_name(kind, word, valid));
  return static_cast<std::size_t>(found - valid.begin());
}

}  // namespace rdmashim::cli
