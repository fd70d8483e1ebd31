// What only the model of the CUDA driver can do to a transfer: stall it, and fail it.
#include "gpu_rig.h"

#include <thread>

namespace errand::test {
namespace {

using detail::cuda::kInvalidValue;
using detail::cuda::kOutOfMemory;
constexpr unsigned kIllegalAddress = 700;

/// From the GPU to the host, and the other way, each of which is staged on every transport.
struct GpuFaults : WithGpu, Pair {
  PendingNote send(bool fromDevice) {
    fetchWith(actor, [this, fromDevice](IncomingBulk& bulk) {
      return fromDevice ? bulk.readInto(fine.list()) : bulk.readInto(onDevice);
    });
    return fromDevice ? sendBulk(probe, Source(onDevice.bytes(), *cuda)) : sendBulk(probe, fine.list());
  }

  Buffer onDevice = upload(pattern(2 * kMiB, 1));
  Pieces fine{2 * kMiB, 1024};
};

BOOST_FIXTURE_TEST_SUITE(gpu_faults, GpuFaults)

BOOST_AUTO_TEST_CASE(a_gpu_that_is_busy_holds_up_nothing_else) {
  const Ref<Probe> other = addActor("other").second;
  for (const bool fromDevice : {true, false}) {
    const char* copy = fromDevice ? "cuMemcpyDtoHAsync" : "cuMemcpyHtoDAsync";
    const uint64_t before = cuda_model::count(copy);
    cuda_model::pause(true);
    PendingNote call = send(fromDevice);
    until([&] { return cuda_model::count(copy) >= before + 4; });  // They overlap.
    BOOST_TEST(echoes(other, kMiB));
    BOOST_TEST(!call.ready());
    cuda_model::pause(false);
    BOOST_TEST(succeeded(finish(call)));
  }
  BOOST_TEST((fine.hold(pattern(2 * kMiB, 1)) && holds(onDevice.bytes(), pattern(2 * kMiB, 1))));
}

BOOST_AUTO_TEST_CASE(a_failure_of_the_driver_fails_that_call_alone) {
  for (const auto& [function, code, fromDevice] : {std::tuple{"cuMemcpyDtoHAsync", kInvalidValue, true},
                                                   {"cuMemcpyHtoDAsync", kInvalidValue, false},
                                                   {"cuStreamAddCallback", kInvalidValue, true},
                                                   {"cuStreamAddCallback", kInvalidValue, false},
                                                   {"device", kIllegalAddress, true},
                                                   {"device", kIllegalAddress, false}}) {
    BOOST_TEST_CONTEXT(function << (fromDevice ? ", at the sender" : ", at the receiver")) {
      cuda_model::fail(function, code);
      BOOST_TEST(failed(finish(send(fromDevice)), ErrorCode::Failed, "CUDA"));
      cuda_model::fail(function, code, 0);
      BOOST_TEST(succeeded(finish(send(fromDevice))));
    }
  }
  cuda_model::fail("cuMemAlloc", kOutOfMemory);
  BOOST_TEST(failed(cuda->allocate(kMiB), ErrorCode::Overloaded, "CUDA_ERROR_OUT_OF_MEMORY"));
  cuda_model::fail("cuMemHostAlloc", kOutOfMemory);
  BOOST_TEST(failed(CudaMemory::open(), ErrorCode::Overloaded, "pinning"));
}

BOOST_AUTO_TEST_CASE(a_call_that_is_dropped_no_longer_reads_the_gpu) {
  const uint64_t before = cuda_model::count("cuMemcpyDtoHAsync");
  cuda_model::pause(true);
  std::optional<PendingNote> call = send(true);
  until([&] { return cuda_model::count("cuMemcpyDtoHAsync") > before; });
  std::atomic<bool> resumed = false;
  const std::jthread device([&] {
    std::this_thread::sleep_for(50ms);
    resumed = true;
    cuda_model::pause(false);
  });
  call.reset();
  BOOST_TEST(resumed.load());
}

BOOST_AUTO_TEST_CASE(memory_that_cannot_be_shared_with_a_peer_is_staged) {
  const Ref<Probe> child = connect(*client, startChild(kGpuServer).address);
  for (const char* function : {"cuIpcGetMemHandle", "cuIpcOpenMemHandle"}) {
    const Buffer back = upload(canary(kMiB));
    const uint64_t staged = client->counters().bytesDeviceStaged;
    cuda_model::fail(function, kInvalidValue, 100);
    auto request = child.scriptRequest();
    request.setTag(2);
    request.setBulk(request.attach(upload(pattern(kMiB, 2))));
    BOOST_TEST(succeeded(finish(request.receiveInto(&Note::Reader::getBulk, back).send())));
    cuda_model::fail(function, kInvalidValue, 0);
    BOOST_TEST(holds(back.bytes(), pattern(kMiB, 2)));
    if (expectedTransport == "shm") BOOST_TEST(client->counters().bytesDeviceStaged == staged + kMiB);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace errand::test
