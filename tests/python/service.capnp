# Served, and called, both by peer.cpp and by Python.
@0xc2f0a84be1d7935a;

using Errand = import "/errand/errand.capnp";
$import "/capnp/c++.capnp".namespace("errand::test");

enum Colour {
  red @0;
  green @1;
  blue @2;
}

struct Point {
  x @0 :Int32;
  y @1 :Int32 = 7;
}

struct Box(T) {
  value @0 :T;
}

struct Everything {
  nothing @0 :Void;
  flag @1 :Bool = true;
  int8 @2 :Int8 = -8;
  int16 @3 :Int16;
  int32 @4 :Int32;
  int64 @5 :Int64 = -64;
  uint8 @6 :UInt8;
  uint16 @7 :UInt16;
  uint32 @8 :UInt32 = 32;
  uint64 @9 :UInt64;
  float32 @10 :Float32 = 1.5;
  float64 @11 :Float64;
  text @12 :Text = "default";
  data @13 :Data;
  colour @14 :Colour = green;
  point @15 :Point = (x = 1);
  flags @16 :List(Bool);
  shorts @17 :List(Int16) = [1, 2];
  doubles @18 :List(Float64);
  texts @19 :List(Text);
  colours @20 :List(Colour);
  points @21 :List(Point);
  matrix @22 :List(List(UInt8));
  voids @23 :List(Void);
  union {
    loose @24 :Void;
    label @25 :Text;
    shelf :group {
      row @26 :Int16;
      column @27 :Int16;
    }
  }
  size :group {
    width @28 :UInt16;
    height @29 :UInt16 = 3;
  }
  boxed @30 :Box(Text);
  next @31 :Everything;
  from @32 :Text;
}

const sample :Everything = (
  flag = false, int8 = -128, int16 = -32768, int32 = -2147483648, int64 = -9223372036854775808, uint8 = 255,
  uint16 = 65535, uint32 = 4294967295, uint64 = 18446744073709551615, float32 = -0.25, float64 = 1e100, text = "text",
  data = 0x"00 ff", colour = blue, point = (x = -1, y = 2), flags = [true, false, true], shorts = [-1, 0, 1],
  doubles = [0.5], texts = ["a", ""], colours = [blue, red], points = [(x = 1), (y = 0)], matrix = [[1], [], [2, 3]],
  voids = [void, void], shelf = (row = 4, column = -5), size = (width = 9, height = 10), boxed = (value = "inside"),
  next = (label = "last"), from = "keyword");

interface Counter {
  add @0 (amount :UInt32 = 1) -> (total :UInt32);
}

interface Service extends(Counter) {
  mirror @0 (value :Everything) -> (value :Everything);
  reverse @1 (data :Errand.Bulk) -> (data :Errand.Bulk);
  open @2 () -> (counter :Counter);
  poke @3 (counter :Counter) -> (total :UInt32) $Errand.reentrant;
  write @4 (amount :UInt32) -> stream;
  # Adds to the total, and fails for 0.
  fail @5 (code :UInt8) -> ();
  hang @6 () -> () $Errand.reentrant;
  status @7 () -> (hanging :UInt32, cancelled :UInt32, counters :UInt32);
  # Also returns its "who" metadata.
  bounce @8 (tag :UInt64, size :UInt32) -> () $Errand.reentrant;
  # Receives a tag message from its caller, and sends it back as an active message.
}

interface Native extends(Service) {
  describe @0 (value :Everything) -> (text :Text, sample :Text);
  # As C++ prints the value, and the constant.
}
