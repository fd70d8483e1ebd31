// The kinds of flag. CLI11 is slow to compile, so only this folder includes it.
#pragma once

#include <CLI/CLI.hpp>

#include "commands.h"

namespace errand::cli {

/// Adds an option that passes each of its values to `take`, which throws an Exception to refuse one.
CLI::Option* addOption(CLI::App& app, const std::string& name, const std::string& typeName,
                       const std::string& help, std::function<void(const std::string&)> take);
void require(bool holds, std::string_view expected, std::string_view text);

enum class Range { Any, Positive, Finite };
CLI::Option* addTime(CLI::App& app, const std::string& name, Duration& time, Range range,
                     const std::string& help);
CLI::Option* addCount(CLI::App& app, const std::string& name, uint64_t& count, const std::string& help);
/// NAME=VALUE, any number of times.
void addAssignments(CLI::App& app, const std::string& name, const std::string& typeName, Assignments& values,
                    const std::string& help);
void addTlsFlags(CLI::App& app);

/// serve, ping, info and bench.
void addMeasuringCommands(CLI::App& parent);
/// list, describe, call, health, top and calls. `unhealthy` is set by a health check that fails.
void addInspectingCommands(CLI::App& parent, bool& unhealthy);

}  // namespace errand::cli
