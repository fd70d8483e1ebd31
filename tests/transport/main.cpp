#define BOOST_TEST_MODULE errand_unit
#include <boost/test/unit_test.hpp>
