@0x8148c8c4317fd07d;

interface Greeter {
  greet @0 (name :Text) -> (greeting :Text);
}
