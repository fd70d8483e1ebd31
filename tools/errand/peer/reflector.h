#pragma once

#include "peer/client.h"
#include "schema/peer_schema.h"

namespace errand::cli {

/// Asks a node's reflection service.
class Reflector {
 public:
  struct Published {
    std::string name;
    uint64_t interfaceId;
  };

  explicit Reflector(Ref<builtin::Reflection> service) : service_(std::move(service)) {}
  /// The schema of the actor that `actor` leads to. If there is none, the error has the nearest match.
  static std::unique_ptr<PeerSchema> schemaOf(const AnyRef& actor);

  std::vector<Published> list() const;
  /// Null if the actor has gone, or is being restarted.
  std::unique_ptr<PeerSchema> tryDescribe(const std::string& name) const;

 private:
  Ref<builtin::Reflection> service_;
};

}  // namespace errand::cli
