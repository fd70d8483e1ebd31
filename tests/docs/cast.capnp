# The services that the manual's fragments call, on pages that do not define their own.
@0xdecc51cd6d9b1478;

using Errand = import "/errand/errand.capnp";

interface Greeter {
  greet @0 (name :Text) -> (greeting :Text);
}

interface Store {
  put @0 (key :Text, value :Data) -> ();
  get @1 (key :Text) -> (value :Data);
  putLarge @2 (key :Text, value :Errand.Bulk) -> ();
  getLarge @3 (key :Text) -> (value :Errand.Bulk);
  watch @4 (listener :Listener) -> ();
}

interface Listener {}

interface Disk {
  open @0 (path :Text) -> (file :File);
}

interface File {
  size @0 () -> (bytes :UInt64);
}

interface Left {
  side @0 () -> ();
}

interface Right {
  side @0 () -> ();
}

interface Both extends(Left, Right) {}
