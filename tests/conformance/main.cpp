#include <nic/control.h>

#include <boost/test/tree/traverse.hpp>
#include <boost/test/tree/visitor.hpp>

#include <iostream>
#include <set>
#include <sstream>

#include "rig.h"

namespace errand::test {
namespace {

namespace unit = boost::unit_test;

/// Finds the suites that hold for some transports only.
struct SpecificSuites : unit::test_tree_visitor {
  bool test_suite_start(const unit::test_suite& suite) override {
    if (suite.p_name->starts_with("only_")) found.push_back(&suite);
    return suite.p_id == unit::framework::master_test_suite().p_id;
  }
  std::vector<const unit::test_suite*> found;
};

std::set<std::string> namesIn(const char* variableName) {
  std::set<std::string> names;
  std::istringstream list(variable(variableName, ""));
  for (std::string name; std::getline(list, name, ',');) names.insert(name);
  return names;
}

/// Keeps those that ERRAND_TEST_SUITES names.
bool selectSuites() {
  std::set<std::string> wanted = namesIn("ERRAND_TEST_SUITES");
  unit::master_test_suite_t& master = unit::framework::master_test_suite();
  master.p_name.value = "conformance";
  SpecificSuites specific;
  unit::traverse_test_tree(master, specific, true);
  for (const unit::test_suite* suite : specific.found) {
    if (wanted.erase(suite->p_name) == 0) master.remove(suite->p_id);
  }
  if (!wanted.empty())
    throw unit::framework::setup_error("ERRAND_TEST_SUITES names no suite: " + *wanted.begin());
  return true;
}

/// Whether each counter of the NIC model that ERRAND_TEST_NIC_WORK names has moved.
bool nicDidItsWork() {
  bool all = true;
  for (const std::string& name : namesIn("ERRAND_TEST_NIC_WORK")) {
    std::cout << "the NIC counted " << nic_model::counter(name) << " " << name << "\n";
    all &= nic_model::counter(name) > 0;
  }
  return all;
}

}  // namespace
}  // namespace errand::test

int main(int argc, char** argv) {
  if (const auto status = errand::test::ChildRole::play(argc, argv)) return *status;
  const int status = boost::unit_test::unit_test_main(errand::test::selectSuites, argc, argv);
  return status != 0 || errand::test::nicDidItsWork() ? status : 1;
}
