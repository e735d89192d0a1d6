// The man page and the shell completion, against the program's own help.
#include <gmock/gmock.h>

#include "compat/text.hpp"
#include "tests/fakes/fake_host.hpp"

namespace rdmashim::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Words = std::vector<std::string>;

const std::string kPackaging = RDMASHIM_SOURCE_DIR "/packaging/";

// What bash would offer after these words, the last of which is being typed.
Words completions(const Words& typed, const Words& environment = {}) {
  Words argv{"bash", "-c", R"(source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
_rdmashim "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}")",
             kPackaging + "rdmashim.bash", built("rdmashim")};
  argv.insert(argv.end(), typed.begin(), typed.end());
  const std::string offered = run({argv, environment}).out;
  const auto words = split(offered, " \n");
  return {words.begin(), words.end()};
}

TEST(Completion, OffersCommandsOptionsAndValues) {
  const fake::FakeHost host({.devices = {{"mlx5_0", fake::drivers::mlx5_ib()}}});
  EXPECT_THAT(completions({"d"}), ElementsAre("diff", "doctor"));
  EXPECT_THAT(completions({"probe", "--l"}), ElementsAre("--level"));
  EXPECT_THAT(completions({"probe", "--level", ""}), ElementsAre("kernel", "context", "objects", "traffic"));
  EXPECT_THAT(completions({"fleet", "--format", "h"}), ElementsAre("html"));
  EXPECT_THAT(completions({"run", "--allow", "odp"}), ElementsAre("odp.pin"));
  EXPECT_THAT(completions({"doctor", "--device", ""}, host.environment()), ElementsAre("mlx5_0"));
  EXPECT_THAT(completions({"run", "--", "ls", "--a"}), IsEmpty());
}

TEST(ManPage, HasEveryCommandAndOptionAndFormatsCleanly) {
  const Output page =
      run({{"groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rHY=0", kPackaging + "rdmashim.1"}});
  ASSERT_EQ(page.status, 0);
  EXPECT_THAT(page.err, IsEmpty());
  const Words commands = completions({""});
  ASSERT_THAT(commands, Contains("probe"));
  for (const std::string& command : commands) {
    EXPECT_THAT(page.out, HasSubstr("\n       " + command));
    for (const std::string& option : completions({command, "--"})) EXPECT_THAT(page.out, HasSubstr(option));
  }
}

}  // namespace
}  // namespace rdmashim::test
