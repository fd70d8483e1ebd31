#pragma once

#include <errand/rpc/client/route.h>
#include <errand/rpc/ref.h>
#include <errand/rpc/references/target.h>

#include <memory>

namespace errand::detail {

class Stream;

/// What an AnyRef and its copies share.
class Reference final : public Counted {
 public:
  /// `hold` keeps an owned actor alive.
  explicit Reference(CallRoute& route, Rc<Counted> hold = {});
  /// One whose calls all fail with `why`.
  static Rc<Reference> broken(CallRuntime& node, Error why);
  /// Another to the same actor, with a stream of its own.
  Rc<Reference> duplicate() const { return Rc(new Reference(*route_, hold_)); }

  CallRoute& route() const { return *route_; }
  /// Null until it has had a streaming call.
  Stream* stream() const { return stream_.get(); }
  Stream& startStream();

  /// Where it leads, as another node must be told. Not every reference can say.
  Result<Target> target() const;

 private:
  ~Reference() override;
  void dispose() override;

  const Rc<CallRoute> route_;
  const Rc<Counted> hold_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace errand::detail
