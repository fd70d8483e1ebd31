@0xb3d1f0a6c2e47a03;
$import "/capnp/c++.capnp".namespace("idl::shapes");

interface Solid {
  tag @0 () -> import "../tag.capnp".Tag $import "/errand/errand.capnp".timeout("1min");
}
