// Messaging without RPC. Each word goes to the server as an active message, and comes back in capitals as a
// tag message, under the tag that its header named.
//
// Usage: shout ADDRESS            serves
//        shout ADDRESS WORD...    asks
#include <errand/protocols/messaging.h>

#include <cstring>
#include <iostream>

namespace {

constexpr uint32_t kShout = 0;

void serve(errand::Worker& worker, const std::string& address) {
  worker.onMessage(kShout, [](errand::Message& message) {
    uint64_t tag = 0;
    if (message.header().size() != sizeof tag)
      return message.refuse({errand::ErrorCode::InvalidArgument, "the header must be a tag"});
    std::memcpy(&tag, message.header().data(), sizeof tag);

    // The same code serves a word of any length.
    message.keep().then([tag, client = message.endpoint()](errand::Result<errand::Buffer> word) {
      if (!word) return;  // The client gave up, or has been told why.
      for (std::byte& letter : word->bytes()) letter = std::byte(std::toupper(static_cast<int>(letter)));
      // Begun before the capture below moves the buffer, which then lasts as long as the send.
      errand::Future<> sent = client.sendTag(tag, word->bytes());
      sent.then([lent = *std::move(word)](const errand::Status&) {});
    });
  });
  const std::string listening = worker.listen(address);
  std::cout << "listening on " << listening << std::endl;
  worker.run();
}

void ask(errand::Worker& worker, const std::string& address, std::vector<std::string> words) {
  const errand::Endpoint server = worker.connect(address);
  for (uint64_t tag = 0; tag < words.size(); ++tag) {
    const errand::Bytes header = std::as_bytes(std::span(&tag, 1));
    server.send(kShout, header, std::as_bytes(std::span(words[tag]))).wait().value();
  }
  // Answers that come early, or out of order, wait until they are asked for.
  for (uint64_t tag = 0; tag < words.size(); ++tag) {
    const errand::MutableBytes into = std::as_writable_bytes(std::span(words[tag]));
    worker.receiveTag({.tag = tag, .from = server}, into).timeout(std::chrono::seconds(30)).wait().value();
    std::cout << words[tag] << '\n';
  }
  server.close().wait().value();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) {
    std::cerr << "usage: shout ADDRESS [WORD...]\n";
    return 2;
  }
  errand::Worker worker;
  if (argc == 2) {
    serve(worker, argv[1]);
  } else {
    ask(worker, argv[1], {argv + 2, argv + argc});
  }
} catch (const errand::Exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
