#pragma once

#include <errand/rpc/stock/capability.h>

namespace errand::detail::stock {

class StockPeers;

/// The channel to the bootstrap capability of a server. It dials, and again after a connection is lost. Calls
/// queue until the server has answered, so those that meet a wrong port are known not to have been delivered.
class Bootstrap final : public Capability {
 public:
  Bootstrap(StockPeers& peers, Address address);

  std::string where() const override { return name_; }
  std::string printed() const override { return name_; }
  std::string whyUnreachable() const override;
  CallWaitDetail describeWait() const override;
  Status connect() override;
  bool dialling() const override { return !isOpen() && (connection_ || retry_.running()); }

  // From the connection.
  void onAnswer(const AnyRef& capability);
  void onClosed(const Error& error);

 private:
  ~Bootstrap() override;

  StockPeers& peers_;
  const Address address_;
  const std::string name_;
  Status lastFailure_;
  Calling<Timer, Bootstrap, &Bootstrap::resume> retry_{*this};
};

}  // namespace errand::detail::stock
