@0xb185bf379808cabd;

using Cxx = import "/capnp/c++.capnp";
using Errand = import "/errand/errand.capnp";
$Cxx.namespace("kv");

interface Store {
  # A small value travels inside the message. Getting a key that is not there fails as NotFound.
  put @0 (key :Text, value :Data) -> ();
  get @1 (key :Text) -> (value :Data);

  # A large one travels beside it, straight into the memory that its receiver chooses.
  putLarge @2 (key :Text, value :Errand.Bulk) -> ();
  getLarge @3 (key :Text) -> (value :Errand.Bulk);

  remove @4 (key :Text) -> (existed :Bool);
}
