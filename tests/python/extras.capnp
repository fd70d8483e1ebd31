# For the tests that have Python at both ends.
@0xd93b5c07a6e41f28;

using Errand = import "/errand/errand.capnp";
using Service = import "service.capnp";

struct Loose {
  anything @0 :AnyPointer;
  someStruct @1 :AnyStruct;
  lists @2 :List(AnyList);
  capabilities @3 :List(Capability);
}

struct Parcel {
  name @0 :Text;
  parts @1 :List(Errand.Bulk);
  counter @2 :Service.Counter;
}

interface Cell(T) {
  swap @0 (value :T) -> (value :T);
}

interface Toy {
  run @0 (name :Text, number :Int64) -> (text :Text);
  loose @1 (value :Loose) -> (value :Loose);
  parcel @2 (parcel :Parcel) -> (parcel :Parcel);
  put @3 (value :Errand.Bulk) -> (size :UInt64);
  get @4 (size :UInt64) -> (value :Errand.Bulk);
  pair @5 () -> (left :Int32, right :Text);
  feed @6 (value :Errand.Bulk) -> stream;
}
