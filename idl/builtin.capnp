# The services of every node that listens. Include them as <errand/builtin.errand.h>.
#
# This is a wire format. Later releases add methods, fields and enumerants, and change none that is here.
@0xe44a9d5c0b7f32a7;

using Schema = import "/capnp/schema.capnp";
$import "/capnp/c++.capnp".namespace("errand::builtin");

interface Health @0xe44a9d5c0b7f32b1 {
  # ADDRESS/errand.health. It alone still answers while the node drains.

  enum State {
    # Only `serving` is healthy, whatever is added.
    unknown @0;
    serving @1;
    notServing @2;
    draining @3;
  }

  check @0 (actor :Text) -> (state :State, reason :Text);
  # With an actor's name, the node is `notServing` unless that actor is published and not being restarted.
  # Without one, it is `notServing` while any published actor has crashed for good.
}

interface Reflection @0xe44a9d5c0b7f32c2 {
  # ADDRESS/errand.reflection, unless Options::reflection is off.

  struct Published {
    name @0 :Text;
    interfaceId @1 :UInt64;  # 0 while the actor awaits a restart.
  }

  list @0 (after :Text) -> (actors :List(Published), more :Bool);
  # A page of the names that sort after `after`, in order.

  describe @1 (name :Text, reference :Text)
           -> (interfaceId :UInt64, brand :Schema.Brand, nodes :List(Schema.Node));
  # The interface of the actor with this name or, if `reference` is set, with that printed identity. `nodes`
  # has all that it depends on, and `brand` its arguments if it is generic.
}

interface Statistics @0xe44a9d5c0b7f32d3 {
  # ADDRESS/errand.statistics, unless Options::remoteStatistics is off. The fields are those of
  # <errand/rpc/statistics.h>, with enumerators as their names and times in seconds.

  read @0 (maxRows :UInt32 = 1000) -> Snapshot;
  # At most `maxRows` peers and `maxRows` actors, those with the most calls in flight first.

  calls @1 (maxCalls :UInt32 = 1000) -> (calls :List(Call), more :Bool);
  # The calls in flight, oldest first.

  struct Snapshot {
    uptimeSeconds @0 :Float64;
    gauges @1 :Gauges;
    refusals @2 :List(ErrorCount);
    handlerExceptions @3 :UInt64;
    actorRestarts @4 :UInt64;
    methods @5 :List(Method);
    peers @6 :List(Peer);
    actors @7 :List(Actor);
  }

  struct Gauges {
    connections @0 :UInt64;
    actors @1 :UInt64;
    bufferBytes @2 :UInt64;
    queuedCalls @3 :UInt64;
    outgoingCalls @4 :UInt64;
    incomingCalls @5 :UInt64;
    openTransfers @6 :UInt64;
    failedActors @7 :UInt64;
    memoryBytes @8 :UInt64;
  }

  struct ErrorCount {
    code @0 :Text;
    count @1 :UInt64;
  }

  struct Histogram {
    struct Bucket {
      upToSeconds @0 :Float64;  # The last has infinity.
      count @1 :UInt64;
    }
    buckets @0 :List(Bucket);
    sumSeconds @1 :Float64;
  }

  struct Method {
    side @0 :Text;
    interfaceName @1 :Text;
    methodName @2 :Text;
    calls @3 :UInt64;
    errors @4 :List(ErrorCount);
    latency @5 :Histogram;
    mailboxTime @6 :Histogram;
  }

  struct Peer {
    connection @0 :UInt64;
    peer @1 :Text;
    transport @2 :Text;
    reason @3 :Text;
    creditBytes @4 :UInt64;
    availableCreditBytes @5 :UInt64;
    queuedCalls @6 :UInt64;
    outgoingCalls @7 :UInt64;
    incomingCalls @8 :UInt64;
    queuedMessages @9 :UInt64;
    queuedBytes @10 :UInt64;
    openTransfers @11 :UInt64;
    messagesSent @12 :UInt64;
    messagesReceived @13 :UInt64;
    shortBytesSent @14 :UInt64;
    bcopyBytesSent @15 :UInt64;
    zcopyBytesSent @16 :UInt64;
    rendezvousBytesSent @17 :UInt64;
    eagerBytesReceived @18 :UInt64;
    rendezvousBytesReceived @19 :UInt64;
  }

  struct Actor {
    name @0 :Text;
    waitingCalls @1 :UInt64;
    runningCalls @2 :UInt64;
    mailboxBytes @3 :UInt64;
  }

  struct Call {
    side @0 :Text;
    interfaceName @1 :Text;
    methodName @2 :Text;
    actor @3 :Text;
    peer @4 :Text;
    ageSeconds @5 :Float64;
    remainingSeconds @6 :Float64;  # Infinity if it has no deadline.
    waitsFor @7 :Text;
    detail @8 :Text;
    traceId @9 :Text;
  }
}
