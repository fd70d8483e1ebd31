#define BOOST_TEST_MODULE errand_sim_load
#include <boost/test/unit_test.hpp>
