#include <sstream>

#include "text.h"
#include "usage/flags.h"

namespace errand::cli {
namespace {

std::vector<std::string> splitAtCommas(const std::string& text) {
  std::vector<std::string> items;
  std::istringstream rest(text + ",");
  for (std::string item; std::getline(rest >> std::ws, item, ',');)
    items.push_back(lowerCase(item.substr(0, item.find_last_not_of(" \t\r\n") + 1)));
  return items;
}

void addServe(CLI::App& parent) {
  const auto arguments = std::make_shared<ServeArguments>();
  CLI::App& app = *parent.add_subcommand("serve", "Run an echo and sink service, for ping, check and bench");
  app.add_option("-l,--listen", arguments->addresses,
                 "Where to listen; may be repeated. Port 0 takes a free one (default 127.0.0.1:7000)")
      ->type_name("ADDR");
  addTime(app, "--drain-timeout", arguments->drainTimeout, Range::Any,
          "How long calls may take to finish after SIGTERM or SIGINT (default 30s)");
  app.add_option("--announce", arguments->announce, "List the node at etcd://HOST:PORT[,HOST:PORT]/PREFIX")
      ->type_name("ETCD");
  auto* admin = app.add_option("--admin", arguments->admin,
                               "Serve /metrics, /healthz, /readyz and a page in plain HTTP")
                    ->type_name("ADDR");
  app.add_flag("--admin-show-peers", arguments->adminShowsPeers,
               "Show peers and calls there even beyond loopback")
      ->needs(admin);
  addTlsFlags(app);
  app.footer(
      "Examples:\n"
      "  errand serve --listen '*:7000' --tls-cluster-key cluster.key\n"
      "  errand serve --listen 127.0.0.1:0 --listen unix:/run/errand.sock\n"
      "  errand serve --listen capnp://127.0.0.1:7001/echo\n"
      "  errand serve --announce etcd://127.0.0.1:2379/echo --admin 127.0.0.1:9090");
  app.callback([arguments] { serve(*arguments); });
}

void addPing(CLI::App& parent) {
  const auto arguments = std::make_shared<PingArguments>();
  CLI::App& app = *parent.add_subcommand("ping", "Show round-trip times to a node, and the transport in use");
  app.add_option("ADDR", arguments->address, "Any Errand node")->required()->type_name("");
  addCount(app, "-c,--count", arguments->count, "How many calls to make (default 5)");
  addTime(app, "-t,--timeout", arguments->timeout, Range::Positive,
          "How long to wait for each answer (default 2s)");
  addTime(app, "-i,--interval", arguments->interval, Range::Any, "The pause between calls (default 0)");
  addTlsFlags(app);
  app.footer(
      "Examples:\n"
      "  errand ping node1:7000 --count 100 --interval 250ms\n"
      "  ERRAND_TRANSPORTS=tcp errand ping '[::1]:7000'");
  app.callback([arguments] { ping(*arguments); });
}

void addCheck(CLI::App& parent) {
  const auto arguments = std::make_shared<CheckArguments>();
  CLI::App& app =
      *parent.add_subcommand("check", "Test and measure each transport and pair of ports between two hosts");
  app.add_option("ADDR", arguments->address, "An `errand serve`")->required()->type_name("");
  addOption(app, "--largest", "SIZE", "The largest transfer (default 16m)",
            [arguments](const std::string& text) {
              arguments->largestBytes = parseBytes(text).value();
              require(arguments->largestBytes > 0 && arguments->largestBytes <= kMaxPayloadBytes,
                      concat("1 B to ", formatBytes(kMaxPayloadBytes)), text);
            });
  addTime(app, "--time", arguments->time, Range::Finite, "How long to measure each figure (default 100ms)");
  addTime(app, "-t,--timeout", arguments->timeout, Range::Positive,
          "How long to wait for each answer (default 10s)");
  app.add_flag("--json", arguments->json, "Print one line of JSON");
  addTlsFlags(app);
  app.footer(
      "Examples:\n"
      "  errand check node1:7000\n"
      "  ERRAND_DEVICES=mlx5_0 errand check node1:7000 --json");
  app.callback([arguments] { check(*arguments); });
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
                              const uint64_t sizeBytes = parseBytes(item).value();
                              require(sizeBytes > 0 && sizeBytes <= kMaxPayloadBytes,
                                      concat("1 B to ", formatBytes(kMaxPayloadBytes)), item);
                              arguments->sizesBytes.push_back(sizeBytes);
                            }
                          });
  app.add_flag("--bulk", arguments->bulk, "Print only each size's bandwidth, as NAME FIGURE VALUE")
      ->needs(address);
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
  auto* overload =
      app.add_flag("--overload", arguments->overload, "Measure goodput and latency against offered load");
  overload->excludes(address)->excludes(sizes)->excludes(lines)->excludes(scale)->excludes(sweep)->excludes(
      load);
  const auto* largest =
      addOption(app, "--largest", "SIZE", "The largest transfer of --sweep or --load (default 1g)",
                [arguments](const std::string& text) {
                  arguments->largestBytes = parseBytes(text).value();
                  require(arguments->largestBytes >= 8, "8 B or more", text);
                });
  addTime(app, "--time", arguments->time, Range::Finite,
          "How long to measure each figure or round (default 250ms for the table; see the manual)");
  addTlsFlags(app);
  app.footer(
      "Examples:\n"
      "  errand bench node1:7000 --sizes 64,64KiB,16MiB\n"
      "  errand bench --lines --only tcp-echo,shm-stat:calls_per_s");
  app.callback([arguments, largest] {
    if (*largest && !arguments->sweep && !arguments->load)
      throw CLI::RequiresError("--largest", "--sweep or --load");
    bench(*arguments);
  });
}

}  // namespace

void addMeasuringCommands(CLI::App& parent) {
  addServe(parent);
  addPing(parent);
  addCheck(parent);
  addInfo(parent);
  addBench(parent);
}

}  // namespace errand::cli
