#include "peer/local_schema.h"

#include <fcntl.h>
#include <kj/io.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "files.h"
#include "text.h"

namespace errand::cli {
namespace {

/// The compiler's own messages go to stderr.
SharedBuffer compile(const CallArguments& arguments) {
  std::vector<std::string> words{"capnp", "compile", "-o-"};
  for (const std::string& folder : arguments.importPaths) words.push_back("-I" + folder);
  // For /errand/errand.capnp, wherever this program is installed.
  const auto prefix = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  words.insert(words.end(), {"-I" + (prefix / "include").string(), "--", arguments.schema});
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();

  const kj::AutoCloseFd output(memfd_create("schema", MFD_CLOEXEC));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  pid_t child = 0;
  int problem = posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  if (problem == 0) problem = posix_spawnp(&child, "capnp", &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (problem != 0)
    throw Exception(ErrorCode::InvalidArgument,
                    concat("--schema: cannot run capnp: ", std::strerror(problem)));
  if (int status = 0; waitpid(child, &status, 0) != child || status != 0)
    throw Exception(ErrorCode::InvalidArgument, concat("--schema: capnp cannot compile ", arguments.schema));
  return readFile(concat("/proc/self/fd/", std::to_string(output.get())));
}

}  // namespace

DynamicInterface localInterface(const CallArguments& arguments) {
  const size_t dot = arguments.method.rfind('.');
  if (dot == std::string::npos)
    throw Exception(ErrorCode::InvalidArgument, "with --schema, name the interface too, as in Store.get");
  const SharedBuffer compiled =
      arguments.schema.ends_with(".capnp") ? compile(arguments) : readFile(arguments.schema);
  return DynamicSchema(compiled.bytes()).interface(arguments.method.substr(0, dot));
}

}  // namespace errand::cli
