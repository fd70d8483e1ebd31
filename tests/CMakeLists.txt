# Test rigs and suites.
