# The same project without CMake.
CXXFLAGS += -std=c++20 $(shell pkg-config --cflags errand libevent_core)

# The built-in rules would try to make counter.capnp from counter.capnp.o.
MAKEFLAGS += --no-builtin-rules

all: call simulate

counter.errand.h: counter.capnp
	capnp compile -oc++ -o$(shell pkg-config --variable=capnpc_errand errand) \
	  -I$(shell pkg-config --variable=includedir errand) $<

counter.capnp.o: counter.errand.h
	$(CXX) $(CXXFLAGS) -c counter.capnp.c++

%.o: %.cpp counter.errand.h counter.h
	$(CXX) $(CXXFLAGS) -c $<

call: call.o counter.capnp.o
	$(CXX) $(LDFLAGS) -o $@ $^ $(shell pkg-config --libs errand libevent_core)

simulate: simulate.o counter.capnp.o
	$(CXX) $(LDFLAGS) -o $@ $^ $(shell pkg-config --libs errand errand-sim)
