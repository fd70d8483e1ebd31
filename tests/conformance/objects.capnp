@0xe3b7a95c41d2f068;

using Cxx = import "/capnp/c++.capnp";
using Errand = import "/errand/errand.capnp";
$Cxx.namespace("errand::test");

struct Nest {
  inner @0 :Thing;
}

struct Things {
  number @0 :UInt64;
  thing @1 :Thing;
  things @2 :List(Thing);
  nest @3 :Nest;
  data @4 :Data;
  bulk @5 :Errand.Bulk;
}

interface Thing {
  note @0 Things -> Things;
  # Records the number, and returns the actor's own.

  open @1 Things -> Things;
  # Returns a new, owned Thing with that number, and the data.

  script @2 Things -> Things;
  # Whatever the test says.

  write @3 Things -> stream;
  # Records the number, and then does whatever the test says.

  again @4 Things -> Things $Errand.idempotent;
  # The same as `script`.
}
