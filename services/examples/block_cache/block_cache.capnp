@0xf165f28dc970a072;

using Cxx = import "/capnp/c++.capnp";
using Errand = import "/errand/errand.capnp";
$Cxx.namespace("block_cache");

interface Store {
  # Pages of one size. A key names its page's contents, so a page never changes.

  put @0 (keys :List(Text), pages :Errand.Bulk, chain :List(Text), listener :Listener) -> (copies :UInt32)
      $Errand.idempotent $Errand.reentrant;
  # Keeps the pages, and passes them down the chain of other members as they arrive.

  get @1 (keys :List(Text)) -> (found :List(Bool), pages :Errand.Bulk) $Errand.idempotent;

  lease @2 (keys :List(Text)) -> (lease :Lease) $Errand.idempotent;
}

interface Lease {
  # Its pages are not evicted until it is dropped, or its holder falls silent.
}

interface Listener {
  evicted @0 (key :Text) -> ();
}
