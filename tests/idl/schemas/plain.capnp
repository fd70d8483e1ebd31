@0xb3d1f0a6c2e47a01;

using Errand = import "/errand/errand.capnp";
$import "/capnp/c++.capnp".namespace("idl::plain");

struct Point {
  x @0 :Int32;
  y @1 :Int32;
}

interface Canvas {
  add @0 (a :Int32, b :Int32) -> (sum :Int32);
  flip @1 Point -> Point;
  paint @2 (pixels :Errand.Bulk) -> (count :UInt64);
  trace @3 (point :Point) -> stream;
  watch @4 (watcher :Canvas, others :List(Canvas)) -> (self :Canvas);
}

interface Mirror extends(Canvas) {
  flip @0 Point -> Point;
}

interface Gate $Errand.timeout("2 min") {
  enter @0 () $Errand.reentrant;
  enterAlone @1 () $Errand.timeout("forever");
  enterBriefly @2 () $Errand.timeout("5ms");
}

interface OpenGate extends(Gate) $Errand.reentrant {
  pass @0 ();
}

interface Empty {}
