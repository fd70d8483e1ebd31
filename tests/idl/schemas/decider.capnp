@0xb3d1f0a6c2e47a30;

interface Decider {
  decide @0 (question :Bool) -> (answer :UInt32);
}
