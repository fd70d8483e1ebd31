#include "usage/flags.h"

namespace errand::cli {
namespace {

constexpr const char* kActorHelp = "A published actor, a printed reference, or etcd://HOST:PORT/PREFIX/NAME";

/// With the flags that all of these have.
CLI::App& addPeerCommand(CLI::App& parent, const char* name, const char* summary, PeerArguments& arguments,
                         const char* target = "ADDR", const char* targetHelp = "Any Errand node") {
  CLI::App& app = *parent.add_subcommand(name, summary);
  app.add_option("target", arguments.target, targetHelp)->required()->type_name(target);
  app.add_flag("--json", arguments.json, "Print one line of JSON, for programs");
  addTime(app, "-t,--timeout", arguments.timeout, Range::Positive,
          "How long to wait for each answer (default: the method's own, or 30s)");
  addAssignments(app, "-m,--metadata", "KEY=VALUE", arguments.metadata, "Sent with every call");
  addTlsFlags(app);
  return app;
}

void addList(CLI::App& parent) {
  const auto arguments = std::make_shared<PeerArguments>();
  addPeerCommand(parent, "list", "Show a node's actors and their methods", *arguments)
      .footer(
          "Examples:\n"
          "  errand list node1:7000\n"
          "  errand list node1:7000 --json --tls-cluster-key cluster.key")
      ->callback([arguments] { list(*arguments); });
}

void addDescribe(CLI::App& parent) {
  const auto arguments = std::make_shared<PeerArguments>();
  addPeerCommand(parent, "describe", "Print an actor's schema", *arguments, "ADDR/NAME", kActorHelp)
      .footer(
          "Examples:\n"
          "  errand describe node1:7000/store > store.capnp")
      ->callback([arguments] { describe(*arguments); });
}

void addCall(CLI::App& parent) {
  const auto arguments = std::make_shared<CallArguments>();
  CLI::App& app = addPeerCommand(parent, "call", "Call any method, by the actor's schema or a local one",
                                 *arguments, "ADDR/NAME", kActorHelp);
  app.add_option("method", arguments->method, "As `errand list` shows it")->required()->type_name("NAME");
  app.add_option("params", arguments->params, "An object, @FILE, or - for stdin (default {})")
      ->type_name("JSON");
  addAssignments(app, "--in", "FIELD=FILE", arguments->inputs, "Fill a bulk or Data parameter from a file");
  addAssignments(app, "--out", "FIELD=FILE", arguments->outputs, "Write a bulk or Data result to a file");
  addAssignments(app, "--type", "FIELD=TYPE", arguments->types, "What an AnyPointer parameter holds");
  addAssignments(app, "--result-type", "FIELD=TYPE", arguments->resultTypes, "The same for a result");
  app.add_option(
         "--schema", arguments->schema,
         "A .capnp file, or a compiled one, to use in place of the actor's. NAME is then Interface.method")
      ->type_name("FILE");
  app.add_option("-I,--import-path", arguments->importPaths, "Where that file's imports are")
      ->type_name("DIR")
      ->allow_extra_args(false);
  app.footer(
      "Examples:\n"
      "  errand call node1:7000/greeter greet '{\"name\": \"Ada\"}'\n"
      "  errand call node1:7000/store load @params.json --in weights=model.bin\n"
      "  errand call node1:7000/store dump '{\"name\": \"model\"}' --out weights=copy.bin\n"
      "  errand call capnp://node1:7001 Greeter.greet '{\"name\": \"Ada\"}' --schema hello.capnp");
  app.callback([arguments] { call(*arguments); });
}

void addHealth(CLI::App& parent, bool& unhealthy) {
  const auto arguments = std::make_shared<HealthArguments>();
  CLI::App& app = addPeerCommand(parent, "health", "Ask whether a node is serving", *arguments);
  app.add_option("--actor", arguments->actor, "It must also have this actor")->type_name("NAME");
  addTime(app, "--watch", arguments->watch, Range::Finite, "Ask this often, and print each change");
  app.footer(
      "Examples:\n"
      "  errand health 127.0.0.1:7000 --actor store --timeout 1s || echo down");
  app.callback([arguments, &unhealthy] { unhealthy = !health(*arguments); });
}

void addTop(CLI::App& parent) {
  const auto arguments = std::make_shared<TopArguments>();
  CLI::App& app = addPeerCommand(parent, "top", "Watch a node's methods, actors and peers", *arguments);
  addTime(app, "-i,--interval", arguments->interval, Range::Finite, "The time between screens (default 1s)");
  addCount(app, "-c,--count", arguments->count, "How many screens (default: no end on a terminal, else 1)");
  app.footer(
      "Examples:\n"
      "  errand top node1:7000\n"
      "  errand top node1:7000 --json --count 60 > minute.jsonl");
  app.callback([arguments] { top(*arguments); });
}

void addCalls(CLI::App& parent) {
  const auto arguments = std::make_shared<CallsArguments>();
  CLI::App& app =
      addPeerCommand(parent, "calls", "Show the calls in flight, and what each waits for", *arguments);
  addCount(app, "-c,--count", arguments->count, "How many of the oldest (default 100)");
  app.footer(
      "Examples:\n"
      "  errand calls node1:7000 --count 10");
  app.callback([arguments] { calls(*arguments); });
}

}  // namespace

void addInspectingCommands(CLI::App& parent, bool& unhealthy) {
  addList(parent);
  addDescribe(parent);
  addCall(parent);
  addHealth(parent, unhealthy);
  addTop(parent);
  addCalls(parent);
}

}  // namespace errand::cli
