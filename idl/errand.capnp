# Use as: using Errand = import "/errand/errand.capnp";
@0xe44a9d5c0b7f31a6;

$import "/capnp/c++.capnp".namespace("errand");

struct Bulk @0xe44a9d5c0b7f31b1 {
  # A field whose bytes travel beside the message, into memory that the receiver chooses.

  slot @0 :UInt32;
  # Names one of the message's attachments. `attach` sets it.

  message @1 :UInt64;
  # Names the message that has the attachment, so that a copy of the field in another message is refused.

  bytes @2 :Data;
  # The data itself, to and from a peer that speaks Cap'n Proto RPC, which leaves the other two fields 0.
}

annotation reentrant @0xe44a9d5c0b7f31c2 (interface, method) :Void;
# Other calls may run while this one awaits. On an interface, it covers the methods declared there.

annotation timeout @0xe44a9d5c0b7f31d3 (interface, method) :Text;
# The timeout of calls that set none, such as "250ms" or "forever". A method's overrides its interface's.

annotation idempotent @0xe44a9d5c0b7f31e4 (interface, method) :Void;
# Running it twice does no harm, so a balanced reference may retry a call that may have been delivered.
