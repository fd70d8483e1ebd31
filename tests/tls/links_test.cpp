// What carries the traffic: the secure stream itself, and the links that are bound to it.
#include <errand/transport/assembly/transports.h>
#include <errand/transport/local/local_link.h>
#include <errand/transport/tls/tls.h>

#include <support/forwarding_environment.h>

#include "tls_rig.h"

namespace errand::test {
namespace {

using namespace detail;

/// The system, except that its "shm" links lead back to their own sender.
class MirrorEnvironment final : public ForwardingEnvironment {
 public:
  std::vector<std::unique_ptr<Transport>> start(Loop& loop) override {
    ForwardingEnvironment::start(loop);
    std::vector<std::unique_ptr<Transport>> transports;
    transports.push_back(std::make_unique<Mirror>(loop));
    return transports;
  }

 private:
  struct Mirror final : Transport {
    explicit Mirror(Loop& owner) : loop(owner) {}
    std::string_view name() const override { return "shm"; }
    Result<std::string> probe() override { return std::string("a mirror"); }
    Result<std::unique_ptr<Link>> createLink(const LinkRequest&) override { return makeLocalLink(loop); }
    Loop& loop;
  };
};

/// Reads `stepBytes` each time that it is told to, and writes `output` as there is room.
struct End final : ByteStream::Handler {
  void start(Tls::Stream secured) {
    stream = *std::move(secured);
    stream->start(*this).value();
  }
  void send(const std::string& text) {
    output += text;
    onWritable();
  }
  void onReadable() override {
    ++timesReadable;
    if (deaf) return;
    std::string piece(stepBytes, '\0');
    const iovec into{piece.data(), piece.size()};
    const auto got = stream->read({&into, 1});
    ending = got.status();
    if (got) input.append(piece, 0, *got);
  }
  void onWritable() override {
    const iovec from{output.data() + written, output.size() - written};
    const auto taken = stream->write({&from, 1});
    if (taken) written += *taken;
    stream->wantWritable(taken && written < output.size());
  }

  std::unique_ptr<SecureStream> stream;
  std::string input, output;
  size_t written = 0, stepBytes = 64 * kKiB, timesReadable = 0;
  bool deaf = false;
  Status ending;
};

struct Streams : Rig {
  void setup() { join(dialler, listener); }

  void join(End& from, End& to) {
    Environment& system = loop.environment();
    const auto acceptor = system.listen(*Address::parse("127.0.0.1:0"), [&](auto stream) {
      to.start(tls->accept(loop, *std::move(stream), 0, {}));
    });
    const Address at = (*acceptor)->address();
    const auto dial =
        system.dial(at, [&](auto stream) { from.start(tls->dial(loop, *std::move(stream), at)); });
    spinUntil([&] { return from.stream && to.stream; });
    from.send("hello");
    spinUntil([&] { return to.input == "hello"; });
    to.input.clear();
  }

  void spinUntil(const std::function<bool()>& condition, Where where = {}) {
    until([&] { return loop.pollDescriptorsSoon(), loop.progress(), condition(); }, where);
  }

  Loop loop{testOptions(), makeSystemEnvironment()};
  Transports transports{loop};
  std::shared_ptr<Tls> tls = *Tls::load({.clusterKey = freshClusterKey()});
  End dialler, listener;
};

std::string patternText(size_t sizeBytes) {
  std::string text(sizeBytes, '\0');
  fillPattern(std::as_writable_bytes(std::span(text)), sizeBytes);
  return text;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(only_tls)
BOOST_AUTO_TEST_SUITE(links)

BOOST_FIXTURE_TEST_CASE(a_stream_stays_readable_while_it_holds_plaintext_and_no_longer, Streams) {
  listener.stepBytes = 1000;
  const std::string text = patternText(40'000);
  dialler.send(text);
  spinUntil([&] { return listener.input.size() == text.size(); });
  BOOST_TEST((listener.input == text));
  spinUntil([&] { return loop.arm(); });
  const size_t before = listener.timesReadable;
  loop.progress();
  BOOST_TEST(listener.timesReadable == before);
}

BOOST_FIXTURE_TEST_CASE(a_full_stream_pushes_back_and_loses_nothing, Streams) {
  listener.deaf = true;
  const std::string text = patternText(32 * kMiB);
  dialler.send(text);
  BOOST_TEST(dialler.written < text.size());
  listener.deaf = false;
  spinUntil([&] { return listener.input.size() == text.size(); });
  BOOST_TEST((listener.input == text));
}

BOOST_FIXTURE_TEST_CASE(the_end_comes_after_the_last_bytes_and_writing_past_it_raises_no_signal, Streams) {
  listener.stepBytes = 2;
  dialler.send("last words");
  dialler.stream.reset();
  spinUntil([&] { return listener.send("anybody there?"), !listener.ending; });
  BOOST_TEST(listener.input == "last words");
  BOOST_TEST(failed(listener.ending, ErrorCode::Disconnected));
  BOOST_TEST(ERR_peek_error() == 0UL);
}

BOOST_FIXTURE_TEST_CASE(a_stream_goes_on_through_a_change_of_keys, Streams) {
  const std::string text = patternText(66'000);
  size_t sent = 0;
  spinUntil([&] {
    for (int i = 0; i < 500 && sent < text.size(); ++i) dialler.send(text.substr(sent++, 1));
    return listener.input.size() == text.size();
  });
  BOOST_TEST((listener.input == text));
}

BOOST_FIXTURE_TEST_CASE(a_derived_secret_belongs_to_one_stream_and_one_purpose, Streams) {
  End otherDialler, otherListener;
  join(otherDialler, otherListener);
  const ByteVector secret = *dialler.stream->deriveSecret("a");
  BOOST_TEST((secret == *listener.stream->deriveSecret("a")));
  BOOST_TEST((secret != *listener.stream->deriveSecret("b")));
  BOOST_TEST((secret != *otherListener.stream->deriveSecret("a")));
}

BOOST_FIXTURE_TEST_CASE(shared_memory_keeps_the_identity_of_its_stream, TlsRig) {
  serverOptions.transports = clientOptions.transports = "auto";
  expectedTransport = "shm";
  start();
  BOOST_TEST(identityInHandler(probe).commonName == "client");
}

BOOST_FIXTURE_TEST_CASE(a_link_that_leads_elsewhere_is_refused, TlsRig) {
  serverOptions.transports = clientOptions.transports = "shm,tcp";
  Node listener(serverOptions, std::make_unique<MirrorEnvironment>());
  Node dialler(clientOptions, std::make_unique<MirrorEnvironment>());
  PendingNote call = dialler.connect<Probe>(listener.listen(freshAddress()) + "/probe").echoRequest().send();
  until([&] { return listener.progress(), dialler.progress(), call.ready(); });
  BOOST_TEST(failed(call.wait(), ErrorCode::PermissionDenied, Delivery::NotDelivered,
                    "the shm link does not lead to the authenticated peer"));
}

BOOST_AUTO_TEST_SUITE_END()
BOOST_AUTO_TEST_SUITE_END()

}  // namespace errand::test
