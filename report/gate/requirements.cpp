#include "report/gate/requirements.hpp"

#include <algorithm>

#include "probes/faults.hpp"
#include "report/lookup.hpp"

namespace rdmashim {
namespace {

constexpr std::string_view kSeparators = ", \t\r\n";
constexpr std::string_view kSigns = "<>=!";
constexpr std::size_t kMostRequirements = 1024;

Error malformed(std::string message) { return {"bad_requirement", std::move(message)}; }

// Names, signs and amounts, one at a time.
class Words {
 public:
  explicit Words(std::string_view list) : rest_(list) {}

  std::string_view peek() const {
    const std::string_view start = rest_.substr(std::min(rest_.find_first_not_of(kSeparators), rest_.size()));
    const std::size_t signs = start.find_first_not_of(kSigns);
    return start.substr(0, signs != 0 ? signs : start.find_first_of(", \t\r\n<>=!"));
  }

  std::string_view take() {
    const std::string_view word = peek();
    rest_.remove_prefix(static_cast<std::size_t>(word.end() - rest_.begin()));
    return word;
  }

  bool at_sign() const { return peek().find_first_of(kSigns) == 0; }

 private:
  std::string_view rest_;
};

// K, KB and KiB are all 1024, as they are to ulimit and systemd.
std::optional<unsigned> unit_shift(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "bytes") return 0;
  const std::size_t power = std::string_view("kmgtpe").find(unit.front());
  unit.remove_prefix(1);
  if (power == std::string_view::npos || !(unit.empty() || unit == "i" || unit == "b" || unit == "ib"))
    return std::nullopt;
  return 10 * (power + 1);
}

// "1.5" with a shift of 30. It is rounded up, and empty when it does not fit.
std::optional<std::uint64_t> scaled(std::string_view number, unsigned shift) {
  constexpr std::size_t kMostDecimals = 9;
  std::string digits(number);
  unsigned __int128 divisor = 1;
  if (const std::size_t point = digits.find('.'); point != std::string::npos) {
    // With no unit, 1.000 may be a thousand.
    if (shift == 0 || digits.size() - point > kMostDecimals) return std::nullopt;
    digits.erase(point, 1);
    for (std::size_t i = point; i < digits.size(); ++i) divisor *= 10;
  }
  const auto whole = whole_number(digits);
  if (!whole) return std::nullopt;
  const unsigned __int128 amount =
      ((static_cast<unsigned __int128>(*whole) << shift) + divisor - 1) / divisor;
  return amount <= UINT64_MAX ? std::optional(static_cast<std::uint64_t>(amount)) : std::nullopt;
}

std::optional<std::uint64_t> take_amount(Words& words) {
  const std::string_view word = words.take();
  if (word == "unlimited" || word == "infinity") return kUnlimited;
  if (word.starts_with("0x")) return whole_number(word);
  const std::string_view number = word.substr(0, word.find_first_not_of("0123456789."));
  std::string_view unit = word.substr(number.size());
  if (unit.empty() && unit_shift(words.peek())) unit = words.take();
  const auto shift = unit_shift(unit);
  return shift ? scaled(number, *shift) : std::nullopt;
}

Result<Requirement> take_bound(LimitName limit, Words& words) {
  if (!words.at_sign()) {
    return fail(malformed(text("{} is a limit, and needs an amount", limit->id))
                    .fix(text("write {}>=AMOUNT, in quotes: to the shell, > is a redirection", limit->id)));
  }
  const std::string_view typed_sign = words.take();
  const std::string_view sign = typed_sign == "==" ? "=" : typed_sign;
  if (sign != ">=" && sign != ">" && sign != "<=" && sign != "<" && sign != "=") {
    return fail(malformed(text("{}: \"{}\" is no comparison", limit->id, sign.substr(0, 8)))
                    .fix("use one of: >=, >, <=, <, ="));
  }
  const std::string_view typed = words.peek().substr(0, 64);
  const auto amount = take_amount(words);
  if (!amount || words.peek().find_first_of("0123456789") == 0) {
    return fail(malformed(text("{}{}: cannot read the amount that starts \"{}\"", limit->id, sign, typed))
                    .fix("write it like 4096, 64K, 1.5GiB or unlimited, with nothing between the digits"));
  }
  std::string spelling = text("{}{}{}", limit->id, sign, amount_text(limit->id, *amount));
  if (spelling.ends_with(" bytes")) spelling.resize(spelling.rfind(' '));
  std::erase(spelling, ' ');
  if ((sign == ">" && *amount == kUnlimited) || (sign == "<" && *amount == 0))
    return fail(malformed(text("no host can meet {}", spelling)));
  Bound bound{limit};
  if (!sign.starts_with('<')) bound.least = *amount + (sign == ">" ? 1 : 0);
  if (!sign.starts_with('>')) bound.most = *amount - (sign == "<" ? 1 : 0);
  return Requirement{std::move(spelling), bound};
}

Error unknown_subject(std::string_view word) {
  std::vector<std::string_view> names = Feature::ids();
  for (const auto& more : {Condition::ids(), LimitName::ids()})
    names.insert(names.end(), more.begin(), more.end());
  return unknown_name("feature or limit", word, names);
}

Result<Requirement> take_requirement(Words& words) {
  if (words.at_sign())
    return fail(malformed(text("\"{}\" has no limit before it", words.peek().substr(0, 8))));
  const std::string_view word = words.take();
  if (const auto limit = LimitName::find(word)) return take_bound(*limit, words);
  const auto feature = Feature::find(word);
  const auto condition = Condition::find(word);
  if (!feature && !condition) return fail(unknown_subject(word));
  if (words.at_sign())
    return fail(malformed(text("{} is a feature, and cannot be compared", word)).fix("give its name alone"));
  return feature ? Requirement{std::string(word), *feature} : Requirement{std::string(word), *condition};
}

}  // namespace

Level Requirement::level() const {
  if (const auto* feature = std::get_if<Feature>(&subject))
    return fault_of(*feature) != nullptr ? Level::traffic : (*feature)->level;
  const auto* bound = std::get_if<Bound>(&subject);
  // Without a context, the search for a port's GIDs can stop short.
  return bound != nullptr ? bound->limit->level : Level::context;
}

bool Requirement::needs_device() const {
  const auto* bound = std::get_if<Bound>(&subject);
  return bound == nullptr || !bound->of_host();
}

Result<> Requirements::add(std::string_view list, bool preferred) {
  const std::string lower = lower_case(list);
  Words words(lower);
  if (words.peek().empty()) return fail(malformed("the requirement is empty"));
  while (!words.peek().empty()) {
    RDMASHIM_TRY(line, take_requirement(words));
    const auto same = std::ranges::find(lines, line.text, &Requirement::text);
    line.preferred = preferred && (same == lines.end() || same->preferred);
    (same != lines.end() ? *same : lines.emplace_back()) = std::move(line);
    if (lines.size() > kMostRequirements)
      return fail(Error("input_too_large", text("there are more than {} requirements", kMostRequirements)));
  }
  return {};
}

}  // namespace rdmashim
