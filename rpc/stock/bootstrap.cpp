#include <errand/rpc/stock/bootstrap.h>

#include <errand/rpc/stock/address.h>
#include <errand/rpc/stock/connection.h>
#include <errand/rpc/stock/stock_peers.h>
#include <errand/transport/base/text.h>

namespace errand::detail::stock {

Bootstrap::Bootstrap(StockPeers& peers, Address address)
    : Capability(peers.directory()), peers_(peers), address_(std::move(address)), name_(print(address_)) {}

Bootstrap::~Bootstrap() {
  peers_.forgetBootstrap(name_);
  if (connection_) connection_->onBootstrapDropped();
}

Status Bootstrap::connect() {
  if (connection_ || retry_.running()) return {};
  const DialBackoff::Record last = peers_.backoff().recordOf(name_);
  lastFailure_ = last.cause;
  Status status = peers_.checkMayDial();
  if (!status) {
    tellWatchers(status);
  } else if (last.wait > Duration(0)) {
    node().loop().startTimer(retry_, last.wait);
  } else {
    connection_ = Rc(&peers_.add(name_));
    connection_->dial(address_, *this);
  }
  return status;
}

void Bootstrap::onAnswer(const AnyRef& capability) {
  const Rc<Channel> self(this);
  peers_.backoff().onConnected(name_);
  attach(*connection_, true);
  resolve(capability);
  tellWatchers({});
}

void Bootstrap::onClosed(const Error& error) {
  const Rc<Channel> self(this);
  const bool wasOpen = isOpen();
  detach();
  if (!wasOpen) peers_.backoff().onFailed(name_, error);
  tellWatchers(error);
  if (!wasOpen) return failQueue(error);
  if (queuedCalls() > 0) resume();
}

std::string Bootstrap::whyUnreachable() const {
  if (!dialling()) return "";
  std::string before = lastFailure_ ? "" : lastFailure_.error().message();
  if (!connection_) return before;
  return concat(connection_->describeOpening(), before.empty() ? "" : ", and before that: ", before);
}

CallWaitDetail Bootstrap::describeWait() const {
  return isOpen() ? Capability::describeWait() : CallWaitDetail{CallWait::Connection, whyUnreachable()};
}

}  // namespace errand::detail::stock
