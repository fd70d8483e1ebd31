// capnpc-errand: reads a CodeGeneratorRequest on stdin, and writes PATH.errand.h for each PATH.capnp in it.
// With --reorder, it writes the request to stdout instead, in an order that suits capnpc-c++.
#include <capnp/serialize.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "header_writer.h"
#include "reorder.h"

namespace errand::detail::idl {
namespace {

void save(const std::filesystem::path& path, const std::string& text) {
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path);
  file << text;
  file.close();
  if (!file) throw std::runtime_error("cannot write " + path.string() + ": " + std::strerror(errno));
}

void generate(capnp::schema::CodeGeneratorRequest::Reader request) {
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

void run(bool reorder) {
  // The limit counts every visit to a node, and the input comes from the compiler.
  capnp::ReaderOptions options;
  options.traversalLimitInWords = kj::maxValue;
  // Read whole, so that a bad segment table cannot ask for more memory than the input fills.
  const auto input = kj::FdInputStream(STDIN_FILENO).readAllBytes();
  capnp::FlatArrayMessageReader message(
      kj::arrayPtr(reinterpret_cast<const capnp::word*>(input.begin()), input.size() / sizeof(capnp::word)),
      options);
  const auto request = message.getRoot<capnp::schema::CodeGeneratorRequest>();
  if (!reorder) return generate(request);
  capnp::MallocMessageBuilder copy;
  putSuperclassesFirst(request, copy);
  capnp::writeMessageToFd(STDOUT_FILENO, copy);
}

}  // namespace
}  // namespace errand::detail::idl

int main(int argc, char** argv) {
  const bool reorder = argc == 2 && std::string_view(argv[1]) == "--reorder";
  if ((argc > 1 && !reorder) || isatty(STDIN_FILENO)) {
    const bool asked = argc == 2 && std::string_view(argv[1]) == "--help";
    (asked ? std::cout : std::cerr) << "capnpc-errand is a plugin of the Cap'n Proto compiler. Usage:\n"
                                       "  capnp compile -oc++ -oerrand -I ERRAND_INCLUDE_DIR FILE.capnp...\n";
    return asked ? 0 : 2;
  }
  try {
    errand::detail::idl::run(reorder);
    return 0;
  } catch (const kj::Exception& exception) {
    std::cerr << "capnpc-errand: error: the input is not a request from `capnp compile`: "
              << exception.getDescription().cStr() << "\n";
  } catch (const std::exception& exception) {
    std::cerr << "capnpc-errand: error: " << exception.what() << "\n";
  }
  return 1;
}
