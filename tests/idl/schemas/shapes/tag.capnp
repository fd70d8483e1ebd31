# A file with no interface.
@0xb3d1f0a6c2e47a04;
$import "/capnp/c++.capnp".namespace("idl::shapes");

struct Tag {
  who @0 :Text;
}
