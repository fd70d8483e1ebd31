@0xd6a1c4f09b37e285;

using Cxx = import "/capnp/c++.capnp";
using Errand = import "/errand/errand.capnp";
$Cxx.namespace("errand::test");

struct Note {
  tag @0 :UInt64;
  data @1 :Data;
  pieces @2 :List(Data);
  bulk @3 :Errand.Bulk;
  bulks @4 :List(Errand.Bulk);
  inner @5 :Note;
}

interface Probe {
  echo @0 Note -> Note;
  # Returns the tag, data and pieces, from a handler that is no coroutine.

  mirror @1 Note -> Note;
  # The same, and also reads the bulk fields and returns them.

  hold @2 Note -> Note;
  # Waits to be released, and then is `mirror`.

  holdAside @3 Note -> Note $Errand.reentrant;
  # The same, while other calls start.

  script @4 Note -> Note;
  # Whatever the test says.

  hasty @5 Note -> Note $Errand.timeout("20ms");
  # `hold`, with a timeout of its own.

  unwritten @6 () -> ();
  # No actor overrides it.
}

interface Stranger {
  # No actor implements it.

  greet @0 () -> ();
}
