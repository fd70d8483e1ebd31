// Usage: hello_server [ADDRESS]
#include <iostream>

#include "hello.errand.h"

class FriendlyGreeter final : public GreeterActor {
  errand::Task<> greet(GreetCall call) override {
    const std::string name = call.params().getName();
    call.results().setGreeting("Hello, " + name + "!");
    co_return;
  }
};

int main(int argc, char** argv) try {
  errand::Node node;
  node.publish("greeter", node.spawn<FriendlyGreeter>());
  const std::string address = node.listen(argc > 1 ? argv[1] : "127.0.0.1:7000");
  std::cout << "listening on " << address << std::endl;
  node.run();
} catch (const errand::Exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
