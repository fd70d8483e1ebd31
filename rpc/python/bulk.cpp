// errand.Bulk: a field whose bytes have yet to be fetched.
#include <errand/rpc/python/memory.h>
#include <errand/rpc/python/pending.h>
#include <errand/rpc/python/values.h>

namespace errand::python {
namespace {

const std::shared_ptr<Core>& coreOf(BulkObject& self) { return self.content->received->core(); }

py::object readBulkBytes(BulkObject& self, py::handle timeout) {
  return perform(coreOf(self), [&](Node&) {
    if (!timeout.is_none()) self.bulk.timeout(toDuration(timeout));
    const auto made = Held::make<NewBytes>(self.sizeBytes);
    const auto toBytes = [made](const std::shared_ptr<Core>&) { return made->object; };
    return watch(coreOf(self), self.bulk.readInto(made->bytes()), toBytes);
  });
}

uint64_t toOffset(py::handle number) {
  const uint64_t value = PyLong_AsUnsignedLongLong(checked(PyNumber_Index(number.ptr())).ptr());
  if (value != UINT64_MAX || !PyErr_Occurred()) return value;
  PyErr_Clear();
  throw Mistake{Mistake::Kind::Value, "an offset or a size is negative, or far too large"};
}

py::object readBulkInto(BulkObject& self, py::handle destination, py::handle offset, py::handle ranges,
                        py::handle timeout) {
  if (!offset.is_none() && !ranges.is_none())
    throw Mistake{Mistake::Kind::Type, "give offset or ranges, not both"};
  const auto memory = Memory::pin(destination, Memory::Use::Write);
  const Destination into = memory->destination();
  std::vector<ByteRange> parts;
  if (!offset.is_none()) parts.push_back({toOffset(offset), into.size()});
  if (!ranges.is_none()) {
    for (const py::handle range : ranges)
      parts.push_back({toOffset(range[py::int_(0)]), toOffset(range[py::int_(1)])});
  }
  const bool whole = offset.is_none() && ranges.is_none();
  const auto toSize = [size = whole ? self.sizeBytes : into.size()](
                          const std::shared_ptr<Core>&) -> py::object { return py::int_(size); };
  return perform(coreOf(self), [&](Node&) {
    if (!timeout.is_none()) self.bulk.timeout(toDuration(timeout));
    return watch(coreOf(self), whole ? self.bulk.readInto(into) : self.bulk.readInto(into, parts), toSize,
                 {memory});
  });
}

}  // namespace

void bindBulk(py::module_& module) {
  Class::of<BulkObject>(module, "errand.Bulk")
      .property("size", [](BulkObject& self) { return self.sizeBytes; })
      .method("read", readBulkBytes, py::kw_only(), py::arg("timeout") = py::none())
      .method("read_into", readBulkInto, py::arg("destination"), py::kw_only(),
              py::arg("offset") = py::none(), py::arg("ranges") = py::none(), py::arg("timeout") = py::none())
      .method("decline", [](BulkObject& self) {
        {
          const Core::Lock lock(*coreOf(self));
          self.bulk.decline();
        }
        coreOf(self)->flush();
      });
}

}  // namespace errand::python
