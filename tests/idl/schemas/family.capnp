# Inheritance, nesting and imports. It has no C++ namespace.
@0xb3d1f0a6c2e47a02;

using Cxx = import "/capnp/c++.capnp";
using Persistent = import "/capnp/persistent.capnp".Persistent;
using Solid = import "shapes/deep/solid.capnp".Solid;
using Tag = import "/shapes/tag.capnp".Tag;

interface Root {
  root @0 () -> (who :Text);
  hidden @1 () -> (who :Text);
}
interface Left extends(Root) {
  side @0 () -> (who :Text);
  hidden @1 (n :Int32) -> (who :Text);
}
interface Right extends(Root) {
  side @0 () -> (who :Text);
}
interface Diamond extends(Left, Right, Root) {}

interface Early extends(Late, Outer.Inner) {}
interface Late {
  late @0 () -> (who :Text);
}

interface Imported extends(Solid, Persistent(Text, Tag)) {}

struct Outer {
  interface Inner {
    inner @0 () -> (who :Text);
    interface Innermost extends(Inner) {}
  }
}

struct Before $Cxx.name("After") {
  interface Old $Cxx.name("New") {
    old @0 () -> (who :Text) $Cxx.name("renamed");
  }
}

# Each of these would otherwise give an actor class whose name is taken.
interface Film {}
struct FilmActor {}
interface TopLevel {}
struct Top {
  interface Level {}
}
struct A {
  interface BC {}
}
struct AB {
  interface C {}
}
