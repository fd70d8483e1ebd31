// The command line. CLI11 is slow to compile, so no other file includes it.
#include <errand/transport/base/text.h>

#include <CLI/CLI.hpp>

#include <cstdio>

#include "commands.h"

namespace errand::cli {
namespace {

using detail::concat;

enum ExitCode { kSuccess = 0, kFailure = 1, kBadUsage = 2, kUnreachable = 3, kTimedOut = 4 };

constexpr const char* kFooter =
    "Addresses are HOST:PORT, [IPV6]:PORT or unix:PATH. ERRAND_* variables set the options\n"
    "that `errand info` lists, as in ERRAND_TRANSPORTS=tcp or ERRAND_CALL_TIMEOUT=250ms.\n"
    "\n"
    "Exit status: 0 success, 1 failure, 2 bad usage, 3 peer unreachable or lost, 4 timed out.";

ExitCode exitCodeFor(const Error& error) {
  switch (error.code()) {
    case ErrorCode::InvalidArgument:
      return error.delivery() == Delivery::NotDelivered ? kBadUsage : kFailure;
    case ErrorCode::Disconnected:
      return kUnreachable;
    case ErrorCode::DeadlineExceeded:
      return kTimedOut;
    default:
      return kFailure;
  }
}

/// Adds an option that passes each of its values to `take`, which throws an Exception to refuse one.
CLI::Option* addOption(CLI::App& app, const std::string& name, const std::string& typeName,
                       const std::string& help, std::function<void(const std::string&)> take) {
  const auto takeNamed = [name, take = std::move(take)](const std::string& text) {
    try {
      take(text);
    } catch (const Exception& exception) {
      throw CLI::ValidationError(name, exception.what());
    }
  };
  return app.add_option_function<std::string>(name, takeNamed, help)->type_name(typeName);
}

void require(bool holds, std::string_view expected, std::string_view text) {
  if (holds) return;
  throw Exception(ErrorCode::InvalidArgument,
                  concat("expected ", expected, ", got \"", detail::printable(text), "\""));
}

enum class Range { Any, Positive, Finite };

CLI::Option* addTime(CLI::App& app, const std::string& name, Duration& time, Range range,
                     const std::string& help) {
  return addOption(app, name, "TIME", help, [&time, range](const std::string& text) {
    time = detail::parseDuration(text).value();
    require(range == Range::Any || time > Duration(0), "a time above 0", text);
    require(range != Range::Finite || time <= std::chrono::hours(1), "at most 1h", text);
  });
}

CLI::Option* addCount(CLI::App& app, const std::string& name, uint64_t& count, const std::string& help) {
  return addOption(app, name, "N", help, [&count](const std::string& text) {
    count = detail::parseCount(text).value();
    require(count > 0 && count <= 100'000'000, "1 to 100000000", text);
  });
}

std::vector<std::string> splitAtCommas(const std::string& text) {
  std::vector<std::string> items = CLI::detail::split(text, ',');
  for (std::string& item : items) item = detail::lowerCase(detail::trim(item));
  return items;
}

void addServe(CLI::App& parent) {
  const auto arguments = std::make_shared<ServeArguments>();
  CLI::App& app = *parent.add_subcommand("serve", "Run an echo and sink service, for ping and bench");
  app.add_option("-l,--listen", arguments->addresses,
                 "Where to listen; may be repeated. Port 0 takes a free one (default 127.0.0.1:7000)")
      ->type_name("ADDR");
  addTime(app, "--drain-timeout", arguments->drainTimeout, Range::Any,
          "How long calls may take to finish after SIGTERM or SIGINT (default 30s)");
  app.footer(
      "Examples:\n"
      "  errand serve --listen '*:7000'\n"
      "  errand serve --listen 127.0.0.1:0 --listen unix:/run/errand.sock");
  app.callback([arguments] { serve(*arguments); });
}

void addPing(CLI::App& parent) {
  const auto arguments = std::make_shared<PingArguments>();
  CLI::App& app = *parent.add_subcommand("ping", "Show round-trip times to a node, and the transport in use");
  app.add_option("ADDR", arguments->address, "Any Errand node")->required()->type_name("");
  addOption(app, "-c,--count", "N", "How many calls to make (default 5)",
            [arguments](const std::string& text) {
              arguments->count = detail::parseCount(text).value();
              require(arguments->count > 0, "at least 1", text);
            });
  addTime(app, "-t,--timeout", arguments->timeout, Range::Positive,
          "How long to wait for each answer (default 2s)");
  addTime(app, "-i,--interval", arguments->interval, Range::Any, "The pause between calls (default 0)");
  app.footer(
      "Examples:\n"
      "  errand ping node1:7000 --count 100 --interval 250ms\n"
      "  ERRAND_TRANSPORTS=tcp errand ping '[::1]:7000'");
  app.callback([arguments] { ping(*arguments); });
}

void addInfo(CLI::App& parent) {
  parent.add_subcommand("info", "Show each transport, usable or why not, and the effective options")
      ->callback(info);
}

void addBench(CLI::App& parent) {
  const auto arguments = std::make_shared<BenchArguments>();
  CLI::App& app = *parent.add_subcommand("bench", "Measure latency, call rate and bandwidth by size");
  auto* address = addOption(app, "ADDR", "", "An `errand serve`. Without it, bench starts its own",
                            [arguments](const std::string& text) { arguments->address = text; });
  auto* sizes = addOption(app, "--sizes", "SIZE,...", "Payload sizes (default 64,1k,16k,256k,4m)",
                          [arguments](const std::string& text) {
                            arguments->sizesBytes.clear();
                            for (const std::string& item : splitAtCommas(text)) {
                              const uint64_t sizeBytes = detail::parseBytes(item).value();
                              require(sizeBytes > 0 && sizeBytes <= kMaxPayloadBytes,
                                      concat("1 B to ", detail::formatBytes(kMaxPayloadBytes)), item);
                              arguments->sizesBytes.push_back(sizeBytes);
                            }
                          });
  auto* lines = app.add_flag("--lines", arguments->lines, "Print the standard figures as NAME FIGURE VALUE");
  lines->excludes(address)->excludes(sizes);
  addOption(app, "--only", "NAME[:FIGURE],...", "Measure only these lines",
            [arguments](const std::string& text) { arguments->only = splitAtCommas(text); })
      ->needs(lines);
  auto* scale = app.add_flag("--scale", arguments->scale, "Measure what idle actors and connections cost");
  scale->excludes(address)->excludes(sizes)->excludes(lines);
  addCount(app, "--actors", arguments->actors, "How many actors (default 1000000)")->needs(scale);
  addCount(app, "--connections", arguments->connections, "How many connections (default 10000)")
      ->needs(scale);
  auto* sweep = app.add_flag("--sweep", arguments->sweep, "Measure bandwidth from 8 bytes up");
  sweep->excludes(address)->excludes(sizes)->excludes(lines)->excludes(scale);
  auto* load = app.add_flag("--load", arguments->load, "Measure small calls beside a transfer and in crowds");
  load->excludes(address)->excludes(sizes)->excludes(lines)->excludes(scale)->excludes(sweep);
  addOption(app, "--largest", "SIZE", "The largest transfer of --sweep or --load (default 1g)",
            [arguments](const std::string& text) {
              arguments->largestBytes = detail::parseBytes(text).value();
              require(arguments->largestBytes >= 8, "8 B or more", text);
            })
      ->excludes(address)
      ->excludes(sizes)
      ->excludes(lines)
      ->excludes(scale);
  addTime(app, "--time", arguments->time, Range::Finite,
          "How long to measure each figure or round (default 250ms for the table; see the manual)");
  app.footer(
      "Examples:\n"
      "  errand bench node1:7000 --sizes 64,64KiB,16MiB\n"
      "  errand bench --lines --only errand-tcp,errand-shm:rtt_p50_us");
  app.callback([arguments] { bench(*arguments); });
}

int fail(ExitCode code, const std::string& message) {
  fflush(stdout);
  fprintf(stderr, "errand: %s\n", message.c_str());
  return code;
}

int run(int argc, char** argv) {
  CLI::App app("Inspects and measures Errand nodes.", "errand");
  app.require_subcommand(0, 1);
  addServe(app);
  addPing(app);
  addInfo(app);
  addBench(app);
  app.footer(kFooter);
  app.set_version_flag("--version", "errand " ERRAND_VERSION);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    const std::string command = chosen.empty() ? "" : chosen[0]->get_name() + " ";
    return fail(kBadUsage, concat(error.what(), "\nTry `errand ", command, "--help`."));
  } catch (...) {
    const Error error = detail::currentExceptionAsError();
    return fail(exitCodeFor(error), error.message());
  }
  if (app.get_subcommands().empty()) return fail(kBadUsage, "expected a subcommand\n\n" + app.help());
  if (fflush(stdout) != 0 || ferror(stdout) != 0) return fail(kFailure, "could not write the output");
  return kSuccess;
}

}  // namespace
}  // namespace errand::cli

int main(int argc, char** argv) {
  // Whoever reads a pipe sees each line as it is printed.
  setvbuf(stdout, nullptr, _IOLBF, 0);
  return errand::cli::run(argc, argv);
}
