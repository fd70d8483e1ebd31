@0xd6a3c1f47be29059;

struct Item {
  weight @0 :UInt64;
}

interface Shelf {
  enum Field {
    numbers @0;
    items @1;
    names @2;
    data @3;
    text @4;
  }

  pick @0 (field :Field, index :UInt32, numbers :List(UInt64), items :List(Item), names :List(Text),
           data :Data, text :Text) -> (value :UInt64);
}
