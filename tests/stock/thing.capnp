@0xc51d7a0e93b4f268;

using Errand = import "/errand/errand.capnp";
$import "/capnp/c++.capnp".namespace("errand::test");

struct Handle {
  thing @0 :Thing;
}

interface Thing {
  echo @0 (text :Text) -> (text :Text);
  note @1 (number :UInt32) -> ();
  child @2 () -> Handle;
  bounce @3 (thing :Thing, gated :Bool) -> Handle;
  # Returns `thing`. If `gated`, it first waits for the test.
  keep @4 (thing :Thing) -> ();
  hang @5 () -> ();
  fail @6 (code :UInt8) -> ();
  push @7 (number :UInt32) -> stream;
  # As `note`, but it takes a while, and 13 fails.
  join @8 (first :Errand.Bulk, rest :List(Errand.Bulk)) -> (all :Errand.Bulk);
  tail @9 (thing :Thing, argument :Thing) -> Handle;
  # Only the stock side: a tail call of `thing.bounce(argument)`.
  promise @10 (thing :Thing) -> Handle;
  # Only the stock side: returns at once, with a promise that the test resolves to `thing`.
}
