@0xa94e6c27d05b31f8;

using Cxx = import "/capnp/c++.capnp";
using Errand = import "/errand/errand.capnp";
$Cxx.namespace("rkv");

struct Change {
  version @0 :UInt64;  # The primary counts its writes from 1.
  key @1 :Text;
  value @2 :Text;
}

interface Replica {
  # Every server publishes one as "replica".

  get @0 (key :Text) -> (value :Text) $Errand.idempotent;
  # Sees every acknowledged write. A backup that cannot promise that fails as Overloaded.
}

interface Primary {
  # The primary publishes it as "primary".

  put @0 (key :Text, value :Text) -> (version :UInt64);
  # Returns once every server that can still answer a read has the write.

  watch @1 (listener :Listener) -> ();
  # Streams each later write to the listener, in order, and drops the listener if it fails.

  join @2 (id :UInt64, backup :Backup) -> ();
  # Returns once the backup has caught up.

  renew @3 (id :UInt64) -> ();
  # Lets a backup that has joined answer reads for one more lease. Fails if it has missed a write.
}

interface Listener {
  changed @0 Change -> stream;
}

interface Backup extends(Listener) {
  # Old writes come as a stream, and meanwhile new ones come as calls.

  apply @0 Change -> ();
}
