// Plays the randomised workload for a range of seeds. See docs/simulator.md.
#include "load_run.h"
#include "run.h"

#include <sanitizer/common_interface_defs.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <iterator>

namespace {

using namespace workload;

constexpr char kUsage[] =
    "Usage: errand_sim [--seeds COUNT] [--first SEED] [--seed SEED] [--only PART] [--trace] [--coverage]\n"
    "  --seeds COUNT  Play so many seeds (1000).\n"
    "  --first SEED   Start from this one (1).\n"
    "  --seed SEED    Play this one alone.\n"
    "  --only PART    Play only \"faults\" or \"load\", of the two runs that each seed has.\n"
    "  --trace        Print every event.\n"
    "  --coverage     Print how often each fault, protocol and ending occurred.\n";

// Fewer may by chance miss something rare.
constexpr uint64_t kSeedsThatCoverAll = 300;
constexpr uint64_t kRepeatEvery = 10;
constexpr int kMaxFailures = 10;
// Of real time, for a seed in which some code loops for ever.
constexpr unsigned kSecondsPerSeed = 120;

struct Arguments {
  uint64_t first = 1;
  uint64_t seeds = 1000;
  std::string_view only;
  bool trace = false;
  bool coverage = false;
};

bool parse(int argc, char** argv, Arguments& arguments) {
  for (int i = 1; i < argc; ++i) {
    const std::string_view flag = argv[i];
    if (flag == "--trace" || flag == "--coverage") {
      (flag == "--trace" ? arguments.trace : arguments.coverage) = true;
      continue;
    }
    if (flag == "--only") {
      arguments.only = ++i < argc ? argv[i] : "";
      if (arguments.only == "faults" || arguments.only == "load") continue;
      std::fputs("errand_sim: --only needs \"faults\" or \"load\"\n", stderr);
      return false;
    }
    if (flag != "--seeds" && flag != "--first" && flag != "--seed") {
      std::fprintf(stderr, "errand_sim: unknown argument \"%s\"\n", argv[i]);
      return false;
    }
    const std::string_view text = ++i < argc ? argv[i] : "";
    uint64_t& value = flag == "--seeds" ? arguments.seeds : arguments.first;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end() || arguments.seeds == 0) {
      std::fprintf(stderr, "errand_sim: %s needs a whole number%s, not \"%s\"\n", flag.data(),
                   flag == "--seeds" ? " above 0" : "", text.data());
      return false;
    }
    if (flag == "--seed") arguments.seeds = 1;
  }
  return true;
}

char howToReplay[96];

void sayHowToReplay() {
  [[maybe_unused]] const auto written =
      write(STDERR_FILENO, howToReplay, std::string_view(howToReplay).size());
}

void sayHowToReplayOnDeath() {
  const auto onSignal = [](int number) {
    sayHowToReplay();
    std::signal(number, SIG_DFL);
    std::raise(number);
  };
  for (const int number : {SIGABRT, SIGALRM}) std::signal(number, onSignal);
#if defined(__SANITIZE_ADDRESS__)
  __sanitizer_set_death_callback(sayHowToReplay);
#else
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) std::signal(number, onSignal);
#endif
}

template <class Kind>
std::string play(uint64_t seed, bool repeat, bool trace, Coverage& coverage) {
  Kind run(seed, coverage, trace);
  std::string breach = run.play();
  if (!breach.empty() || !repeat) return breach;
  // The first run is still there, so this one gets other addresses.
  Coverage ignored;
  Kind again(seed, ignored, false);
  return again.play().empty() && again.traceHash() == run.traceHash() ? "" : "it did not repeat its trace";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 2 && (argv[1] == std::string_view("--help") || argv[1] == std::string_view("-h")))
    return std::fputs(kUsage, stdout) < 0 ? 1 : 0;
  Arguments arguments;
  if (!parse(argc, argv, arguments)) {
    std::fputs(kUsage, stderr);
    return 2;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  sayHowToReplayOnDeath();

  Coverage coverage;
  int failures = 0;
  uint64_t played = 0;
  for (; played < arguments.seeds && failures < kMaxFailures; ++played) {
    const uint64_t seed = arguments.first + played;
    std::snprintf(howToReplay, sizeof howToReplay, "  replay with: tools/dev sim --seed %s --trace\n",
                  std::to_string(seed).c_str());
    alarm(arguments.trace ? 0 : kSecondsPerSeed);
    const bool repeat = played % kRepeatEvery == 0;
    std::string breach;
    if (arguments.only != "load") breach = play<Run>(seed, repeat, arguments.trace, coverage);
    if (arguments.only != "faults" && breach.empty())
      breach = play<LoadRun>(seed, repeat, arguments.trace, coverage);
    if (breach.empty()) continue;
    std::printf("%s\n%s", concat("seed ", seed, " failed: ", breach).c_str(), howToReplay);
    ++failures;
  }
  howToReplay[0] = '\0';

  bool covered = true;
  std::vector<std::string> goals;
  if (arguments.only != "load") goals = Run(1, coverage, false).goals();
  if (arguments.only != "faults") std::ranges::copy(LoadRun::goals(), std::back_inserter(goals));
  for (const std::string& goal : goals) {
    if (coverage[goal] > 0 || played < kSeedsThatCoverAll) continue;
    std::printf("never happened: %s\n", goal.c_str());
    covered = false;
  }
  for (const auto& [what, times] : arguments.coverage ? coverage : Coverage())
    std::printf("%12s  %s\n", std::to_string(times).c_str(), what.c_str());
  std::puts(concat(played, played == 1 ? " seed, " : " seeds, ", failures, " failed").c_str());
  return failures == 0 && covered ? 0 : 1;
}
