// Usage: hello_client [ADDRESS [NAME]]
#include <iostream>

#include "hello.errand.h"

int main(int argc, char** argv) try {
  const std::string address = argc > 1 ? argv[1] : "127.0.0.1:7000";
  errand::Node node;
  auto greeter = node.connect<Greeter>(address + "/greeter");

  auto request = greeter.greetRequest();
  request.setName(argc > 2 ? argv[2] : "world");
  auto reply = request.send().wait().value();  // value() throws if the call failed.
  std::cout << reply.getGreeting().cStr() << '\n';
} catch (const errand::Exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
