# The service behind the instruction counts and the lines of `errand bench`.
@0xd3a1c57e9b24f681;

using Cxx = import "/capnp/c++.capnp";
using Errand = import "/errand/errand.capnp";
$Cxx.namespace("workloads");

struct Extent {
  block @0 :UInt64;
  offset @1 :UInt32;
  length @2 :UInt32;
  node @3 :Text;
}

interface Work {
  echo @0 (data :Data) -> (data :Data);

  stat @1 (path :Text, version :UInt64, blocks :List(UInt64)) -> (size :UInt64, extents :List(Extent));
  # A structured message, with an extent for each block.

  put @2 (data :Errand.Bulk) -> (sum :UInt64);
  # Reads every byte, as a checksum or a write to disk would.

  relay @3 (count :UInt32) -> () $Errand.reentrant;
  # Makes `count` echo calls from within the handler.
}

interface Slow {
  work @0 () -> ();
  # Takes a millisecond.
}

interface Cache {
  put @0 (batch :Errand.Bulk, scattered :Bool) -> (sum :UInt64);
  # Takes the batch into pages or into one piece, and reads every byte.

  putEach @1 (pages :List(Errand.Bulk)) -> (sum :UInt64) $Errand.reentrant;
  # The same, with a field for each page.

  pass @2 (batch :Errand.Bulk, next :Text) -> (sum :UInt64);
  # Forwards the batch to `put` at that reference.
}
