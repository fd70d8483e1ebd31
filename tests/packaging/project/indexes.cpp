// A handler that indexes whatever its caller sent. Built with -O2 -DNDEBUG.
#include <cstdio>

#include "shelf.errand.h"

namespace {

class CarelessShelf final : public ShelfActor {
  errand::Task<> pick(PickCall call) override {
    call.results().setValue(valueIn(call.params()));
    co_return;
  }

  static uint64_t valueIn(Shelf::PickParams::Reader params) {
    const uint32_t index = params.getIndex();
    switch (params.getField()) {
      case Shelf::Field::NUMBERS:
        return params.getNumbers()[index];
      case Shelf::Field::ITEMS:
        return params.getItems()[index].getWeight();
      case Shelf::Field::NAMES:
        return params.getNames()[index].size();
      case Shelf::Field::DATA:
        return params.getData()[index];
      default:
        return static_cast<uint64_t>(params.getText()[index]);
    }
  }
};

/// Prints what is at `index` of each field, which has one element or is `unset`.
void pickFromEach(const errand::Ref<Shelf>& shelf, uint32_t index, bool unset) {
  printf("[%u] of %s:", index, unset ? "none" : "one");
  for (uint16_t field = 0; field <= static_cast<uint16_t>(Shelf::Field::TEXT); ++field) {
    auto request = shelf.pickRequest();
    request.setField(static_cast<Shelf::Field>(field));
    request.setIndex(index);
    if (!unset) {
      request.initNumbers(1).set(0, 1);
      request.initItems(1)[0].setWeight(2);
      request.initNames(1).set(0, "abc");
      request.initData(1)[0] = 4;
      request.setText("\5");
    }
    const auto reply = request.send().wait();
    if (reply) {
      printf(" %d", static_cast<int>(reply->getValue()));
    } else {
      const std::string message = reply.error().message();
      printf(" %s", message.find("index < size") != std::string::npos ? "failed" : message.c_str());
    }
  }
  puts("");
}

}  // namespace

int main() {
  errand::Node node;
  node.publish("shelf", node.spawn<CarelessShelf>());
  const auto shelf = node.connect<Shelf>(node.listen("127.0.0.1:0") + "/shelf");
  pickFromEach(shelf, 600, false);
  pickFromEach(shelf, 0, true);
  pickFromEach(shelf, 0, false);
}
