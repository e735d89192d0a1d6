// A program that works alone must work under rdmashim run, whatever it does with its process.
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <fstream>
#include <iterator>

#include "tests/cli/run_rig.hpp"

namespace rdmashim::test {
namespace {

using fake::FakeHost;
using testing::AllOf;
using testing::HasSubstr;

Output awkward(const std::string& name, const Words& environment = {}, int release = 44) {
  return FakeHost(rxe_with(release)).run(under({}, {built("awkward"), name}), environment);
}

// As auditwheel does, it gives libibverbs another soname, in the library and in what links it.
void copy_renamed(const std::string& from, const std::filesystem::path& to) {
  const std::string soname = "libibverbs.so.1";
  std::ifstream file(from);
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  for (std::size_t at = bytes.find(soname); at != std::string::npos; at = bytes.find(soname, at))
    bytes[at + soname.size() - 1] = '9';
  std::ofstream(to) << bytes;
}

TEST(RunBesideABundledLibrary, EachCallerGetsItsOwnAndOnlyTheSystemsIsExplained) {
  const FakeHost host(rxe_with(44));
  const std::filesystem::path folder = scratch(host, "wheel");
  std::filesystem::create_directory(folder);
  copy_renamed(RDMASHIM_BIN_DIR "/../fakes/verbs-44/libibverbs.so.1", folder / "libibverbs.so.9");
  copy_renamed(RDMASHIM_LIB_DIR "/libextension.so", folder / "extension.so");
  const std::string wheel = "local:" + (folder / "extension.so").string();
  const std::string plain = "local:" RDMASHIM_LIB_DIR "/libextension.so";
  const Words environment{extended(host, "LD_LIBRARY_PATH", folder.string() + ":")};
  for (Words steps : {Words{wheel, "direct:libibverbs.so.1", plain, "again"}, Words{plain, wheel, "again"},
                      Words{wheel, "unload", wheel, "unload", plain, "unload", wheel, plain},
                      Words{"direct:libibverbs.so.9", "unload", "direct:libibverbs.so.9", plain, plain},
                      Words{wheel, "global:" RDMASHIM_LIB_DIR "/libextension.so", "again", plain}}) {
    SCOPED_TRACE(testing::PrintToString(steps));
    steps.insert(steps.begin(), {built("loader"), "extensions"});
    const Output alone = host.run(steps, environment);
    ASSERT_THAT(alone.out, AllOf(HasSubstr("bundled"), HasSubstr("system")));
    const Output shimmed = host.run(under({}, steps), environment);
    EXPECT_EQ(shimmed.out, alone.out);
    EXPECT_THAT(shimmed.err, HasSubstr("2 times in all"));
  }
}

TEST(RunAndDescriptor2, AFileOrSocketThatTookItIsNotWrittenTo) {
  for (const Words& environment : {Words{}, Words{"RDMASHIM_LOG=stderr"}})
    EXPECT_EQ(awkward("file-takes-2", environment).out, "descriptor 2 holds 0 bytes\n");
  const Words closed{"sh", "-c", "exec \"$0\" socket-takes-2 2>&-", built("awkward")};
  EXPECT_EQ(FakeHost(rxe_with(44)).run(under({}, closed)).out, "descriptor 2 sent nothing\n");
}

TEST(RunAndDescriptor2, ExplanationsFollowARedirection) {
  EXPECT_EQ(awkward("dup2").out, "told\n");
  EXPECT_EQ(awkward("freopen").out, "told\n");
}

TEST(RunAndDescriptor2, AFullPipeDoesNotStopTheProgram) {
  EXPECT_EQ(awkward("stderr-is-full").out, "went on\n");
}

TEST(Run, ASignalHandlerCanExitWhileAFailureIsExplained) {
  // The program's own destructors free memory in the handler.
  const Output output =
      awkward("exit-while-explaining", {"TSAN_OPTIONS=halt_on_error=1 report_signal_unsafe=0"});
  EXPECT_EQ(output.status, 0);
  EXPECT_EQ(output.out, "");
}

TEST(Run, AChildDoesNotWaitForALockThatAnotherThreadHeld) {
  const Output output = awkward("fork-beside-explanation");
  EXPECT_EQ(output.out, "stuck 0\n");
  EXPECT_THAT(output.err, HasSubstr("forked"));
}

TEST(Run, AVerbThatTheLibraryLacksFails) {
  EXPECT_EQ(FakeHost(rxe_with(28)).run(under({}, {built("loader"), "weak"})).out,
            "95 95, mr absent, errno 95\n");
}

// Sanitizers enlarge every stack.
#ifndef RDMASHIM_INSTRUMENTED
TEST(Run, AThreadWithTheSmallestStackGetsFallbacksAndExplanations) {
  for (const char* name : {"failures", "extended", "batch"}) {
    const FakeHost host(rxe_with(28));
    const Words options{"--allow", "cq_extended.emulate"};
    const Output roomy = host.run(under(options, scene(name)));
    const Output small = host.run(under(options, {built("subject"), name, "small-stack"}));
    EXPECT_EQ(small.status, 0) << name;
    EXPECT_EQ(small.out, roomy.out);
    EXPECT_EQ(small.err, roomy.err);
  }
}
#endif

TEST(Run, NoEmulatedObjectReachesAProviderHoweverManyThereAre) {
  EXPECT_EQ(awkward("many-providers", {}, 28).out, "0 were given an emulated QP\n");
}

TEST(Run, TroubleWithTheLogCostsOnlyTheLog) {
  const FakeHost host(rxe_with(28));
  const std::string fifo = scratch(host, "fifo");
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  const std::string large = scratch(host, "large");
  constexpr std::uintmax_t kJustUnderTheLimit = (64 << 20) - 10;
  std::ofstream(large).close();
  std::filesystem::resize_file(large, kJustUnderTheLimit);
  for (const std::string& log : Words{"/no/such/folder/log", "/dev/full", fifo, large}) {
    const Words limited{"timeout", "20", "prlimit", "--fsize=67108864", built("subject"), "batch"};
    const Output output = host.run(under({"--log", log}, limited));
    EXPECT_EQ(output.out, "refused 1\n") << log;
    EXPECT_THAT(output.err, AllOf(HasSubstr("cannot write " + log), HasSubstr("too_many_sges")));
  }
  EXPECT_EQ(std::filesystem::file_size(large), kJustUnderTheLimit);
}

}  // namespace
}  // namespace rdmashim::test
