# old/ledger.capnp with a new superclass, method, parameter and result, and a method renamed.
@0xb3d1f0a6c2e47a07;

interface Audited {
  audit @0 ();
}

interface Ledger extends(Audited) {
  append @0 (entry :Text, copies :UInt32 = 7) -> (count :UInt32, note :Text = "none");
  clear @1 ();
}
