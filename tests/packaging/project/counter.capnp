@0xd6a3c1f47be29058;
using Errand = import "/errand/errand.capnp";

interface Counter $Errand.timeout("2s") {
  add @0 (amount :UInt64, note :Errand.Bulk) -> (total :UInt64);
}
