# The same project without CMake.
CXXFLAGS += -std=c++20 -fPIC $(shell pkg-config --cflags errand libevent_core)

# The built-in rules would try to make counter.capnp from counter.capnp.o.
MAKEFLAGS += --no-builtin-rules

all: call simulate indexes libplugin.so load

counter.errand.h shelf.errand.h: %.errand.h: %.capnp
	capnp compile -oc++ -o$(shell pkg-config --variable=capnpc_errand errand) \
	  -I$(shell pkg-config --variable=includedir errand) $<

%.capnp.o: %.errand.h
	$(CXX) $(CXXFLAGS) -c $*.capnp.c++

%.o: %.cpp counter.errand.h shelf.errand.h counter.h
	$(CXX) $(CXXFLAGS) -c $<

call: call.o counter.capnp.o
	$(CXX) $(LDFLAGS) -o $@ $^ $(shell pkg-config --libs errand libevent_core)

simulate: simulate.o counter.capnp.o
	$(CXX) $(LDFLAGS) -o $@ $^ $(shell pkg-config --libs errand errand-sim)

indexes.o: CXXFLAGS += -O2 -DNDEBUG
indexes: indexes.o shelf.capnp.o
	$(CXX) $(LDFLAGS) -o $@ $^ $(shell pkg-config --libs errand)

libplugin.so: plugin.o counter.capnp.o
	$(CXX) $(LDFLAGS) -shared -o $@ $^ $(shell pkg-config --libs errand)

load: load.o
	$(CXX) $(LDFLAGS) -o $@ $^ -ldl -pthread
