@0xf165f28dc970a071;

using Cxx = import "/capnp/c++.capnp";
using Errand = import "/errand/errand.capnp";
$Cxx.namespace("tensor");

interface Store {
  push @0 (name :Text, shape :List(UInt64), data :Errand.Bulk) -> (version :UInt64) $Errand.reentrant;
  # Replaces a tensor of 32-bit floats once all of it has arrived. Other calls run while it moves.

  pull @1 (name :Text) -> (shape :List(UInt64), data :Errand.Bulk, version :UInt64);

  remove @2 (name :Text) -> ();

  status @3 () -> (tensors :UInt64, freeSlots :UInt64);
}
