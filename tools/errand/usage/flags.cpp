#include "usage/flags.h"

#include "node_options.h"
#include "text.h"

namespace errand::cli {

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
                  concat("expected ", expected, ", got \"", printable(text), "\""));
}

CLI::Option* addTime(CLI::App& app, const std::string& name, Duration& time, Range range,
                     const std::string& help) {
  return addOption(app, name, "TIME", help, [&time, range](const std::string& text) {
    time = parseDuration(text).value();
    require(range == Range::Any || time > Duration(0), "a time above 0", text);
    require(range != Range::Finite || time <= std::chrono::hours(1), "at most 1h", text);
  });
}

CLI::Option* addCount(CLI::App& app, const std::string& name, uint64_t& count, const std::string& help) {
  return addOption(app, name, "N", help, [&count](const std::string& text) {
    count = parseCount(text).value();
    require(count > 0 && count <= 100'000'000, "1 to 100000000", text);
  });
}

void addAssignments(CLI::App& app, const std::string& name, const std::string& typeName, Assignments& values,
                    const std::string& help) {
  addOption(app, name, typeName, help + "; may be repeated", [&values, typeName](const std::string& text) {
    const size_t equals = text.find('=');
    require(equals != 0 && equals != text.npos, typeName, text);
    const std::string key = text.substr(0, equals);
    for (const auto& [earlier, value] : values) require(earlier != key, "each name once", text);
    values.emplace_back(key, text.substr(equals + 1));
  })->trigger_on_parse();
}

void addTlsFlags(CLI::App& app) {
  struct Flag {
    const char *name, *typeName;
    std::string Credentials::*field;
    const char* help;
  };
  for (const Flag& flag : {
           Flag{"--tls-certificate", "FILE", &Credentials::certificateFile, "This side's certificate"},
           {"--tls-key", "FILE", &Credentials::keyFile, "Its private key"},
           {"--tls-authorities", "FILE", &Credentials::authoritiesFile, "The authorities to trust"},
           {"--tls-peer-name", "NAME", &Credentials::peerName, "The name to expect, if not the host's"},
           {"--tls-cluster-key", "FILE", &Credentials::clusterKeyFile, "A shared key, in place of those"},
       }) {
    addOption(app, flag.name, flag.typeName, flag.help, [flag](const std::string& text) {
      require(!text.empty(), flag.typeName, text);
      tlsFlags().*flag.field = text;
    })->group("TLS");
  }
}

}  // namespace errand::cli
