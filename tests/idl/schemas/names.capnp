# Names that mean something to C++, to the C library or to Errand.
@0xb3d1f0a6c2e47a06;
$import "/capnp/c++.capnp".namespace("idl::errand::detail");

interface Names {
  delete @0 () -> (who :Text);
  class @1 () -> (who :Text);
  new @2 () -> (who :Text);
  template @3 () -> (who :Text);
  operator @4 () -> (who :Text);
  this @5 () -> (who :Text);
  default @6 () -> (who :Text);
  requires @7 () -> (who :Text);
  concept @8 () -> (who :Text);
  consteval @9 () -> (who :Text);
  constinit @10 () -> (who :Text);
  errno @11 () -> (who :Text);
  assert @12 () -> (who :Text);
  linux @13 () -> (who :Text);
  unix @14 () -> (who :Text);
  stdin @15 () -> (who :Text);
  offsetof @16 () -> (who :Text);
  major @17 () -> (who :Text);
  node @18 () -> (who :Text);
  as @19 () -> (who :Text);
  connection @20 () -> (who :Text);
  call @21 () -> (who :Text);
  params @22 () -> (who :Text);
  results @23 () -> (who :Text);
  send @24 () -> (who :Text);
  index @25 () -> (who :Text);
  self @26 () -> (who :Text);
  info @27 () -> (who :Text);
  any @28 () -> (who :Text);
  implements @29 () -> (who :Text);
  kReentrant @30 () -> (who :Text);
  namesActor @31 () -> (who :Text);
}

interface Actor {
  act @0 (timeout :Int32, send :Int32, bulk :Int32) -> (bulk :Int32);
}
interface Task extends(Actor) {}
interface Call(T) extends(Task) {
  requires @0 (value :T) -> stream;
}
