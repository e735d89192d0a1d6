// Formats the result of `rdmashim check`.
#pragma once

#include "cli/page.hpp"
#include "report/gate/assessment.hpp"
#include "report/json_writer.hpp"

namespace rdmashim::cli {

Style style_of(Outcome outcome);

// Adds a judgement's members to an open JSON object.
JsonWriter& add_judgement(JsonWriter& json, const Judgement& line);

std::string check_to_text(const Report& report, const Requirements& requirements,
                          const std::vector<Assessment>& assessments, Page page);
std::string check_to_json(const Report& report, const Requirements& requirements,
                          const std::vector<Assessment>& assessments, bool indented);

}  // namespace rdmashim::cli
