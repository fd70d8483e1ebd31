// Runs a subcommand, and turns its outcome into a message and an exit status.
#include <cstdio>

#include "text.h"
#include "usage/flags.h"

namespace errand::cli {
namespace {

enum ExitCode { kSuccess, kFailure, kBadUsage, kUnreachable, kTimedOut, kUnknownName, kUnhealthy };

constexpr const char* kFooter =
    "Addresses are HOST:PORT, [IPV6]:PORT or unix:PATH. ERRAND_* variables set the options\n"
    "that `errand info` lists, as in ERRAND_TRANSPORTS=tcp or ERRAND_CALL_TIMEOUT=250ms.\n"
    "\n"
    "Exit status: 0 success, 1 failure, 2 bad usage, 3 peer unreachable or lost, 4 timed out,\n"
    "5 no such actor or method, 6 not serving.";

ExitCode exitCodeFor(const Error& error) {
  switch (error.code()) {
    case ErrorCode::InvalidArgument:
      return error.delivery() == Delivery::NotDelivered ? kBadUsage : kFailure;
    case ErrorCode::Disconnected:
      return kUnreachable;
    case ErrorCode::DeadlineExceeded:
      return kTimedOut;
    case ErrorCode::NotFound:
    case ErrorCode::Unimplemented:
    case ErrorCode::Stale:
      return error.delivery() == Delivery::NotDelivered ? kUnknownName : kFailure;
    default:
      return kFailure;
  }
}

int fail(ExitCode code, const std::string& message) {
  fflush(stdout);
  fprintf(stderr, "errand: %s\n", message.c_str());
  return code;
}

std::string noSuchSubcommand(CLI::App& app, std::string_view typed) {
  std::vector<std::string> known;
  for (const CLI::App* each : app.get_subcommands([](CLI::App*) { return true; }))
    known.push_back(each->get_name());
  return concat("there is no subcommand \"", printable(typed), "\"", suggestName(typed, known));
}

int run(int argc, char** argv) {
  CLI::App app("Calls, inspects and measures Errand nodes.", "errand");
  app.require_subcommand(0, 1);
  bool unhealthy = false;
  addMeasuringCommands(app);
  addInspectingCommands(app, unhealthy);
  app.footer(kFooter);
  app.set_version_flag("--version", "errand " ERRAND_VERSION);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    const std::string command = chosen.empty() ? "" : chosen[0]->get_name() + " ";
    const bool misspelt = chosen.empty() && argc > 1 && argv[1][0] != '-';
    const std::string problem = misspelt ? noSuchSubcommand(app, argv[1]) : error.what();
    return fail(kBadUsage, concat(problem, "\nTry `errand ", command, "--help`."));
  } catch (...) {
    const Error error = currentError();
    // A handler's message is the peer's text.
    return fail(exitCodeFor(error), printable(error.message(), 4096));
  }
  if (app.get_subcommands().empty()) return fail(kBadUsage, "expected a subcommand\n\n" + app.help());
  if (fflush(stdout) != 0 || ferror(stdout) != 0) return fail(kFailure, "could not write the output");
  return unhealthy ? kUnhealthy : kSuccess;
}

}  // namespace
}  // namespace errand::cli

int main(int argc, char** argv) {
  // Whoever reads a pipe sees each line as it is printed.
  setvbuf(stdout, nullptr, _IOLBF, 0);
  return errand::cli::run(argc, argv);
}
