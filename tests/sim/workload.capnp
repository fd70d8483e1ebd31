@0xc71d3f5a92be4806;

using Errand = import "/errand/errand.capnp";
$import "/capnp/c++.capnp".namespace("workload");

struct Cargo {
  id @0 :UInt64;
  # Names the call's entry in the ledger, and so what its handler is to do.

  data @1 :Data;
  first @2 :Errand.Bulk;
  second @3 :Errand.Bulk;
}

interface Target {
  serial @0 Cargo -> Cargo;
  reentrant @1 Cargo -> Cargo $Errand.reentrant;
}
