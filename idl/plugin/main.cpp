// capnpc-errand: reads a CodeGeneratorRequest on stdin, and writes PATH.errand.h for each PATH.capnp in it.
#include <capnp/serialize.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "header_writer.h"

namespace errand::detail::idl {
namespace {

void save(const std::filesystem::path& path, const std::string& text) {
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path);
  file << text;
  file.close();
  if (!file) throw std::runtime_error("cannot write " + path.string() + ": " + std::strerror(errno));
}

void generate() {
  // The limit counts every visit to a node, and the input comes from the compiler.
  capnp::ReaderOptions options;
  options.traversalLimitInWords = kj::maxValue;
  capnp::StreamFdMessageReader message(STDIN_FILENO, options);
  const auto request = message.getRoot<capnp::schema::CodeGeneratorRequest>();
  const SchemaSet schemas(request);

  // Nothing is written unless every file is sound.
  std::map<std::filesystem::path, std::string> headers;
  for (const auto file : request.getRequestedFiles()) {
    std::filesystem::path path = file.getFilename().cStr();
    const std::string baseName = path.filename();
    if (path.extension() == ".capnp") path.replace_extension();
    headers[path += ".errand.h"] = writeHeader(schemas, schemas[file.getId()], baseName);
  }
  for (const auto& [path, text] : headers) save(path, text);
}

}  // namespace
}  // namespace errand::detail::idl

int main(int argc, char** argv) {
  if (argc > 1 || isatty(STDIN_FILENO)) {
    const bool asked = argc == 2 && std::string_view(argv[1]) == "--help";
    (asked ? std::cout : std::cerr) << "capnpc-errand is a plugin of the Cap'n Proto compiler. Usage:\n"
                                       "  capnp compile -oc++ -oerrand -I ERRAND_INCLUDE_DIR FILE.capnp...\n";
    return asked ? 0 : 2;
  }
  try {
    errand::detail::idl::generate();
    return 0;
  } catch (const kj::Exception& exception) {
    std::cerr << "capnpc-errand: error: the input is not a request from `capnp compile`: "
              << exception.getDescription().cStr() << "\n";
  } catch (const std::exception& exception) {
    std::cerr << "capnpc-errand: error: " << exception.what() << "\n";
  }
  return 1;
}
