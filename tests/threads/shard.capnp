@0xc3b85d1e7a94f062;

using Cxx = import "/capnp/c++.capnp";
using Errand = import "/errand/errand.capnp";
$Cxx.namespace("errand::test");

struct Load {
  number @0 :UInt64;
  data @1 :Data;
  bulk @2 :Errand.Bulk;
}

interface Shard {
  where @0 () -> (index :UInt64);
  mirror @1 Load -> Load;

  script @2 Load -> Load $Errand.reentrant;
  # Whatever the test says.

  sibling @3 (index :UInt64) -> (shard :Shard);
  # A reference to the shard of that member, which this one gets from it.
}
