#include <cstdio>

#include "json/json.h"
#include "peer/client.h"
#include "text.h"

namespace errand::cli {
namespace {

void printHealth(const std::string& state, const std::string& reason, bool asJson) {
  if (asJson) return printJson({{"state", state}, {"reason", reason}});
  printf("%s%s%s\n", state.c_str(), reason.empty() ? "" : ": ", printable(reason).c_str());
}

}  // namespace

bool health(const HealthArguments& arguments) {
  Client client(arguments);
  const auto service = client.service<builtin::Health>(arguments.target, "errand.health");
  for (std::pair<std::string, std::string> shown;; client.node.sleep(arguments.watch).wait().value()) {
    auto request = service.checkRequest();
    request.setActor(arguments.actor);
    const auto reply = request.send().wait().value();
    const std::pair<std::string, std::string> answer(kj::str(reply.getState()).cStr(), reply.getReason());
    if (std::exchange(shown, answer) != answer) printHealth(answer.first, answer.second, arguments.json);
    if (arguments.watch == Duration(0)) return reply.getState() == builtin::Health::State::SERVING;
  }
}

}  // namespace errand::cli
