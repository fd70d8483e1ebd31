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

struct Order {
  id @0 :UInt64;
  # Names the job, which says what its handler is to do.

  index @1 :UInt64;
  data @2 :Data;
  doer @3 :Doer;
}

interface Doer {
  once @0 Order -> Order;
  again @1 Order -> Order $Errand.idempotent;
  write @2 Order -> stream;
}
