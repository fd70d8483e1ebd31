#pragma once

#include <errand/rpc/etcd/etcd_address.h>
#include <errand/rpc/http/exchange.h>
#include <errand/rpc/http/json.h>

#include <memory>
#include <string>

namespace errand::detail {

/// Makes requests of etcd's JSON gateway, at whichever of its members answers. Its tasks throw their errors.
class EtcdClient : Immovable {
 public:
  struct Answer {
    JsonView json;
    /// For the rest of a stream.
    std::unique_ptr<HttpExchange> exchange;
    size_t server = 0;
  };

  /// Throws if the node's options for etcd cannot work.
  EtcdClient(Scheduler& node, EtcdAddress address);

  Scheduler& node() const { return *node_; }
  const std::string& prefix() const { return address_.prefix; }

  /// Tries each member, and each address of its name, starting with the last that answered.
  Task<Answer> request(std::string path, std::string body);
  /// Waits before the next try, for longer after more failures.
  Pending<void> pauseAfter(uint32_t failures) const;

  /// Throws the error in a line of a response, if it has one.
  static JsonView resultIn(const std::string& line);
  /// Keys and values travel in base 64. The first adds the quotes.
  static std::string encode(std::string_view bytes);
  static std::string decode(const JsonView& text);

 private:
  /// `others` gets the addresses to try if this one fails.
  Task<Answer> requestOf(size_t server, std::string path, std::string body, std::string token,
                         std::vector<Address>& others);
  std::shared_ptr<Tls> loadTls() const;

  const Rc<Scheduler> node_;
  const EtcdAddress address_;
  size_t server_;
  /// Addresses of that server's name, after one accepted and then failed. The first is dialled in place of
  /// the name.
  std::vector<Address> detours_;
  std::shared_ptr<Tls> tls_;
  std::string token_;
};

/// Starts a task that belongs to the node, whatever handler or actor is running.
Pending<void> startApart(Scheduler& node, Task<> task);

}  // namespace errand::detail
