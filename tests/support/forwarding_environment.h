#pragma once

#include <errand/transport/environment.h>
#include <errand/transport/transport.h>

namespace errand::test {

/// The system's environment, for a test to replace a part of.
class ForwardingEnvironment : public detail::Environment {
 public:
  std::vector<std::unique_ptr<detail::Transport>> start(detail::Loop& loop) override {
    return system_->start(loop);
  }
  TimePoint now() override { return system_->now(); }
  uint64_t random() override { return system_->random(); }
  std::unique_ptr<detail::Dial> dial(const detail::Address& to, StreamCallback done) override {
    return system_->dial(to, done);
  }
  Result<std::unique_ptr<detail::Acceptor>> listen(const detail::Address& at, StreamCallback each) override {
    return system_->listen(at, each);
  }
  Result<std::unique_ptr<detail::ByteStream>> adopt(detail::Fd socket) override {
    return system_->adopt(std::move(socket));
  }
  bool poll() override { return system_->poll(); }
  void sleep() override { system_->sleep(); }
  int descriptor() override { return system_->descriptor(); }
  void wakeAt(TimePoint time) override { system_->wakeAt(time); }
  void wake() override { system_->wake(); }

 private:
  const std::unique_ptr<Environment> system_ = detail::makeSystemEnvironment();
};

}  // namespace errand::test
