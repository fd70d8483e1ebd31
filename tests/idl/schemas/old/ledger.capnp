@0xb3d1f0a6c2e47a07;

interface Ledger {
  record @0 (entry :Text) -> (count :UInt32);
}
