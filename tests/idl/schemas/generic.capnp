@0xb3d1f0a6c2e47a05;
$import "/capnp/c++.capnp".namespace("idl::generic");

struct Box(T) {
  value @0 :T;
}

interface Cell(T) {
  swap @0 (value :T) -> (value :T);
  boxed @1 Box(T) -> Box(T);
  echo @2 [U] (value :U) -> (value :U);
  rebox @3 [U] Box(U) -> Box(T);
  feed @4 (value :T) -> stream;
}

interface TextCell extends(Cell(Text)) {
  same @0 [U] (value :U) -> (value :U);
}

struct Table(Key) {
  enum Order {
    up @0;
    down @1;
  }
  interface Cursor(Value) extends(Cell(Box(Key))) {
    seek @0 (key :Key) -> (value :Value);
  }
  interface Index extends(Cursor(Data)) {}
}

interface Rows extends(Table(Text).Cursor(List(Int16))) {}
interface Unbound extends(Cell, Table.Index) {}
interface Twice extends(Cell(Text), Cell(Data)) {}
interface Orders extends(Cell(List(List(Table(Text).Order)))) {}
interface Anything extends(Table(Box(Data)).Cursor(Box(AnyPointer))) {}

# Its parameters have names that generated code uses.
interface Shadow(Self, Implements, GetCall, Native) {
  get @0 (a :Self, b :Implements, c :GetCall) -> (d :Native);
}
