@0xd1a7c3e95b208f46;

using Errand = import "/errand/errand.capnp";
$import "/capnp/c++.capnp".namespace("errand::test");

struct Order {
  enum Colour {
    red @0;
    green @1;
  }
  count @0 :UInt8;
  colour @1 :Colour;
  tags @2 :List(Text);
  union {
    loose @3 :Void;
    shelf :group {
      row @4 :Int16;
    }
  }
}

struct Part {
  data @0 :Errand.Bulk;
}

struct Opened {
  name @0 :Text;
  counter @1 :Counter;
}

interface Counter $Errand.idempotent {
  next @0 () -> (number :UInt32);
}

interface Depot extends(Counter) $Errand.timeout("1h") {
  mirror @0 (order :Order) -> (order :Order);
  reverse @1 (parts :List(Part)) -> (parts :List(Part));
  open @2 () -> (opened :Opened);
  poke @3 (counter :Counter) -> (number :UInt32);
  add @4 (amount :UInt32) -> stream;
  stall @5 () -> () $Errand.timeout("20ms");
  block @6 () -> ();
  linger @7 () -> () $Errand.reentrant;
}

interface Cell(T) {
  swap @0 (value :T) -> (value :T);
}

interface Cells {
  open @0 () -> (cell :Cell(Part));
}
