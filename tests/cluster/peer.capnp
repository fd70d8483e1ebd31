@0xb7c41f0a93d6e215;

using Cxx = import "/capnp/c++.capnp";
using Errand = import "/errand/errand.capnp";
$Cxx.namespace("errand::test");

struct Memo {
  number @0 :UInt64;
  data @1 :Data;
  bulk @2 :Errand.Bulk;
  peer @3 :Peer;
}

interface Peer {
  # Both run the test's script, if it has one, and return the actor's number.
  write @0 Memo -> Memo $Errand.reentrant;
  read @1 Memo -> Memo $Errand.reentrant $Errand.idempotent;
}
