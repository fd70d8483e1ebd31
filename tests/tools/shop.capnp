# Has something of each kind that `errand list`, `describe` and `call` must handle.
@0xc7a3f1e2d4b59608;

using Errand = import "/errand/errand.capnp";
$import "/capnp/c++.capnp".namespace("errand::test");

struct Box(T) {
  held @0 :T;
}

struct Item {
  enum Colour {
    red @0;
    green @1;
  }
  name @0 :Text;
  count @1 :UInt8 = 3;
  serial @2 :UInt64;
  weight @3 :Float32;
  colour @4 :Colour;
  tags @5 :List(Text);
  photo @6 :Data;
  note @7 :Box(Text);
  union {
    loose @8 :Void;
    shelf @9 :Int16;
  }
}

interface Counter {
  next @0 () -> (number :UInt32);
}

interface Shop extends(Counter) {
  mirror @0 (item :Item) -> (item :Item);
  reverse @1 (data :Errand.Bulk) -> (data :Errand.Bulk);
  refuse @2 (why :Text) -> ();
  stall @3 () -> () $Errand.timeout("1h");
  open @4 () -> (counter :Counter);
}
