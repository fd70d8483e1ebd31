// An ordinary evhttp server that fronts a kv_server. The lines marked "Errand" are all that it takes to embed
// a node, and `forward` makes the calls.
#include <errand/rpc/libevent.h>  // Errand

#include <event2/buffer.h>
#include <event2/http.h>
#include <netdb.h>

#include <csignal>
#include <cstring>
#include <iostream>

#include "kv.errand.h"  // Errand

namespace {

constexpr const char* kUsage =
    "Usage: http_gateway [HOST PORT [KV_ADDRESS]]\n"
    "The defaults are 127.0.0.1 8080 127.0.0.1:7000. Port 0 takes a free one.\n";
constexpr std::string_view kKeyPrefix = "/kv/";
constexpr ev_ssize_t kMaxBodyBytes = 256 << 20;

template <class T>
auto owned(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return std::unique_ptr<T, void (*)(T*)>(object, release);
}

/// libevent keeps a request, and its buffers, until this answers it, even if its client has gone.
void respond(evhttp_request* request, int status, std::string_view body = "",
             const char* type = "text/plain; charset=utf-8") {
  evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", type);
  if (!body.empty()) evbuffer_add(evhttp_request_get_output_buffer(request), body.data(), body.size());
  evhttp_send_reply(request, status, nullptr, nullptr);
}

/// Values move between the store and libevent's own buffers, with no copy in between.
errand::Task<> forward(errand::Ref<kv::Store> store, evhttp_request* request, std::string key) {
  const evhttp_cmd_type method = evhttp_request_get_command(request);
  if (method == EVHTTP_REQ_PUT) {
    evbuffer* body = evhttp_request_get_input_buffer(request);
    const std::span value(evbuffer_pullup(body, -1), evbuffer_get_length(body));
    if (value.data() == nullptr && !value.empty()) throw std::bad_alloc();
    auto put = store.putLargeRequest();
    put.setKey(key);
    put.setValue(put.attach(std::as_bytes(value)));
    (co_await put.send()).value();
    respond(request, HTTP_NOCONTENT);
  } else if (method == EVHTTP_REQ_DELETE) {
    auto remove = store.removeRequest();
    remove.setKey(key);
    const auto reply = (co_await remove.send()).value();
    respond(request, reply.getExisted() ? HTTP_NOCONTENT : HTTP_NOTFOUND);
  } else {
    auto get = store.getLargeRequest();
    get.setKey(key);
    const auto reply = (co_await get.send()).value();
    errand::IncomingBulk value = reply.bulk(reply.getValue());
    evbuffer* body = evhttp_request_get_output_buffer(request);
    evbuffer_iovec room{};
    if (evbuffer_reserve_space(body, static_cast<ev_ssize_t>(value.size()), &room, 1) != 1)
      throw std::bad_alloc();
    room.iov_len = value.size();
    const errand::MutableBytes destination(static_cast<std::byte*>(room.iov_base), room.iov_len);
    (co_await value.readInto(destination)).value();
    evbuffer_commit_space(body, &room, 1);
    respond(request, HTTP_OK, "", "application/octet-stream");
  }
}

int httpStatus(const errand::Error& error) {
  using enum errand::ErrorCode;
  if (error.code() == TooLarge) return HTTP_ENTITYTOOLARGE;
  if (error.delivery() == errand::Delivery::NotDelivered) return HTTP_SERVUNAVAIL;  // Safe to send again.
  if (error.code() == NotFound) return HTTP_NOTFOUND;                               // The store's own answer.
  return error.code() == DeadlineExceeded ? 504 : 502;
}

class Gateway {
 public:
  Gateway(event_base* base, const std::string& storeAddress)
      : store_(node_.connect<kv::Store>(storeAddress + "/store")),  // Errand
        driver_(node_, base) {}                                     // Errand

  void serve(evhttp_request* request) {
    const char* given = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    const std::string path = given != nullptr ? given : "";
    if (path.starts_with(kKeyPrefix)) return serveKey(request, path.c_str() + kKeyPrefix.size());
    if (path != "/" && path != "/metrics") return respond(request, HTTP_NOTFOUND, "no such page\n");
    if (evhttp_request_get_command(request) != EVHTTP_REQ_GET) {
      evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", "GET");
      return respond(request, HTTP_BADMETHOD, "this page takes only GET\n");
    }
    if (path == "/") return respond(request, HTTP_OK, "GET, PUT or DELETE /kv/KEY; GET /metrics\n");
    respond(request, HTTP_OK, node_.prometheusText(), "text/plain; version=0.0.4");  // Errand
  }

 private:
  void serveKey(evhttp_request* request, const char* encoded) {
    size_t length = 0;
    const auto key = owned<char>(evhttp_uridecode(encoded, 0, &length), [](char* text) { free(text); });
    if (length == 0 || strlen(key.get()) != length)
      return respond(request, HTTP_BADREQUEST, "a key must not be empty or contain NUL\n");
    node_.start(forward(store_, request, key.get())).then([request](const errand::Status& done) {  // Errand
      if (!done) respond(request, httpStatus(done.error()), done.error().message() + "\n");
    });
  }

  errand::Node node_;              // Errand
  errand::Ref<kv::Store> store_;   // Errand
  errand::LibeventDriver driver_;  // Errand
};

/// Gives the port.
std::string bindTo(evhttp* http, const std::string& host, const std::string& port) {
  evhttp_bound_socket* bound = evhttp_bind_socket_with_handle(http, host.c_str(), std::stoi(port));
  if (bound == nullptr) throw std::runtime_error("cannot listen on " + host + " port " + port);
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  char chosen[NI_MAXSERV] = "";
  getsockname(evhttp_bound_socket_get_fd(bound), reinterpret_cast<sockaddr*>(&address), &size);
  getnameinfo(reinterpret_cast<sockaddr*>(&address), size, nullptr, 0, chosen, sizeof chosen, NI_NUMERICSERV);
  return chosen;
}

bool isPort(const std::string& text) {
  return !text.empty() && text.size() <= 5 && text.find_first_not_of("0123456789") == text.npos &&
         std::stoi(text) <= UINT16_MAX;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 2 || argc > 4 || (argc > 2 && !isPort(argv[2]))) {
    std::cerr << kUsage;
    return 2;
  }
  std::signal(SIGPIPE, SIG_IGN);  // For evhttp's sockets. Errand's never raise it.
  const auto base = owned(event_base_new(), event_base_free);
  const auto http = owned(evhttp_new(base.get()), evhttp_free);
  evhttp_set_allowed_methods(http.get(), EVHTTP_REQ_GET | EVHTTP_REQ_PUT | EVHTTP_REQ_DELETE);
  evhttp_set_max_body_size(http.get(), kMaxBodyBytes);
  evhttp_set_max_headers_size(http.get(), 16 << 10);

  // It goes before `http`, since its end answers the requests that are under way.
  Gateway gateway(base.get(), argc > 3 ? argv[3] : "127.0.0.1:7000");
  evhttp_set_gencb(
      http.get(), [](evhttp_request* request, void* self) { static_cast<Gateway*>(self)->serve(request); },
      &gateway);

  const auto stop = [](evutil_socket_t, short, void* loop) {
    event_base_loopbreak(static_cast<event_base*>(loop));
  };
  const auto onTerminate = owned(evsignal_new(base.get(), SIGTERM, stop, base.get()), event_free);
  event_add(onTerminate.get(), nullptr);

  const std::string host = argc > 2 ? argv[1] : "127.0.0.1";
  const std::string port = bindTo(http.get(), host, argc > 2 ? argv[2] : "8080");
  std::cout << "listening on " << host << ':' << port << std::endl;
  if (event_base_dispatch(base.get()) != 0) throw std::runtime_error("libevent's loop failed");
} catch (const std::exception& error) {
  std::cerr << "http_gateway: " << error.what() << '\n';
  return 1;
}
