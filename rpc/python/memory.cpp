#include <errand/protocols/cuda.h>
#include <errand/rpc/python/memory.h>

#include <map>

namespace errand::python {
namespace {

/// DLPack's ABI. Debian's header is older than the versioned capsule.
namespace dlpack {

constexpr int32_t kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13;
constexpr uint64_t kReadOnly = 1, kCopied = 2;

struct Tensor {
  void* data;
  int32_t deviceType;
  int32_t deviceId;
  int32_t dimensions;
  uint8_t typeCode;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byteOffset;
};
static_assert(sizeof(Tensor) == 48);

struct Versioned {
  uint32_t major;
  uint32_t minor;
  void* manager;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

}  // namespace dlpack

[[noreturn]] void refuse(py::handle value, std::string_view problem) {
  throw Mistake{Mistake::Kind::Value, "this " + typeNameOf(value) + " " + std::string(problem)};
}

constexpr std::string_view kNotContiguous =
    "is not contiguous in C order; use numpy.ascontiguousarray or Tensor.contiguous, or pass a list of its "
    "rows";
constexpr std::string_view kReadOnly = "is read-only, so nothing can be received into it";

MemoryKind& gpu(int ordinal) {
  // They are never closed: the driver may be gone by the time that statics are destroyed.
  static auto& opened = *new std::map<int, std::shared_ptr<CudaMemory>>;
  auto& found = opened[ordinal];
  if (!found) found = CudaMemory::open(ordinal).value();
  return *found;
}

}  // namespace

bool holdsObjects(const char* format) {
  // The names of a record's fields lie between colons.
  for (bool inName = false; format != nullptr && *format != '\0'; ++format) {
    if (*format == ':') inName = !inName;
    if (*format == 'O' && !inName) return true;
  }
  return false;
}

std::shared_ptr<Memory> Memory::pin(py::handle value, Use use) {
  auto memory = Held::make<Memory>();
  if (!PyList_Check(value.ptr()) && !PyTuple_Check(value.ptr())) {
    memory->add(value, use);
    return memory;
  }
  const py::tuple pieces = checked(PySequence_Tuple(value.ptr()));
  for (size_t i = 0; i < pieces.size(); ++i) {
    try {
      memory->add(pieces[i], use);
    } catch (Mistake& mistake) {
      mistake.message = "piece " + std::to_string(i) + ": " + mistake.message;
      throw;
    }
  }
  return memory;
}

Memory::~Memory() {
  for (Py_buffer& view : views_) PyBuffer_Release(&view);
}

void Memory::add(py::handle value, Use use) {
  immutable_ &= PyBytes_CheckExact(value.ptr());
  std::string problem;
  if (PyObject_CheckBuffer(value.ptr())) {
    if (PyObject_GetBuffer(value.ptr(), &views_.emplace_back(), PyBUF_FULL_RO) == 0)
      return addBuffer(views_.back(), value, use);
    views_.pop_back();
    // An array on a GPU may have the protocol, and refuse.
    problem = fromStr(py::str(py::error_already_set().value()));
  }
  if (py::hasattr(value, "__dlpack__")) return addTensor(value, use);
  if (!problem.empty()) refuse(value, "gives no buffer: " + problem);
  throw Mistake{
      Mistake::Kind::Type,
      "expected an object with the buffer protocol or DLPack, or a list of those, got " + typeNameOf(value)};
}

void Memory::addBuffer(const Py_buffer& view, py::handle value, Use use) {
  if (holdsObjects(view.format)) refuse(value, "holds Python objects, not bytes");
  if (PyBuffer_IsContiguous(&view, 'C') == 0) refuse(value, kNotContiguous);
  if (use == Use::Write && view.readonly != 0) refuse(value, kReadOnly);
  addPiece(view.buf, view.len, nullptr);
}

// The capsule is never marked as used, so it frees the tensor itself when it goes.
void Memory::addTensor(py::handle value, Use use) {
  const py::object& capsule = capsules_.emplace_back(call(support("export_dlpack"), value));
  if (PyUnicode_Check(capsule.ptr())) refuse(value, fromStr(capsule));
  const dlpack::Tensor* tensor = nullptr;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0) {
    const auto* managed =
        static_cast<dlpack::Versioned*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    if (managed->major != 1) refuse(value, "uses DLPack " + std::to_string(managed->major) + ", not 1");
    if (use == Use::Write && (managed->flags & dlpack::kReadOnly) != 0) refuse(value, kReadOnly);
    if (use == Use::Write && (managed->flags & dlpack::kCopied) != 0)
      refuse(value, "exports only a copy of itself");
    tensor = &managed->tensor;
  } else if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    tensor = static_cast<dlpack::Tensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  } else {
    refuse(value, "gives no DLPack capsule");
  }

  const uint64_t itemBits = uint64_t{tensor->bits} * tensor->lanes;
  if (itemBits % 8 != 0) refuse(value, "has items that are not whole bytes");
  int64_t items = 1;
  bool contiguous = true;
  for (int32_t i = tensor->dimensions - 1; i >= 0; --i) {
    contiguous &= tensor->strides == nullptr || tensor->shape[i] == 1 || tensor->strides[i] == items;
    if (tensor->shape[i] < 0 || __builtin_mul_overflow(items, tensor->shape[i], &items))
      refuse(value, "has a bad shape");
  }
  if (items == 0) return;
  if (!contiguous) refuse(value, kNotContiguous);
  if (tensor->data == nullptr) refuse(value, "has no memory");
  const bool onGpu = tensor->deviceType == dlpack::kCuda || tensor->deviceType == dlpack::kCudaManaged;
  if (!onGpu && tensor->deviceType != dlpack::kCpu && tensor->deviceType != dlpack::kCudaHost)
    refuse(value, "is on a device of DLPack type " + std::to_string(tensor->deviceType) +
                      ", and only CUDA's are known");
  addPiece(static_cast<std::byte*>(tensor->data) + tensor->byteOffset, items * (itemBits / 8),
           onGpu ? &gpu(tensor->deviceId) : nullptr);
}

void Memory::addPiece(void* start, size_t sizeBytes, MemoryKind* kind) {
  if (sizeBytes == 0) return;
  if (!sources_.empty() && kind != kind_)
    throw Mistake{Mistake::Kind::Value, "the pieces of a list must all be on one device"};
  kind_ = kind;
  sources_.emplace_back(destinations_.emplace_back(static_cast<std::byte*>(start), sizeBytes));
}

Source Memory::source() const {
  const Source spans =
      sources_.size() > 1 ? Source(sources_) : Source(sources_.empty() ? Bytes() : sources_[0]);
  return kind_ != nullptr ? Source(spans, *kind_) : spans;
}

Destination Memory::destination() const {
  const Destination spans = destinations_.size() > 1
                                ? Destination(destinations_)
                                : Destination(destinations_.empty() ? MutableBytes() : destinations_[0]);
  return kind_ != nullptr ? Destination(spans, *kind_) : spans;
}

View::View(py::handle value) {
  if (!PyObject_CheckBuffer(value.ptr()) || PyObject_GetBuffer(value.ptr(), &view_, PyBUF_FULL_RO) == 0)
    return;
  view_.obj = nullptr;
  PyErr_Clear();
}

void View::copyTo(void* destination) {
  if (view_.len > 0 && PyBuffer_ToContiguous(destination, &view_, view_.len, 'C') < 0)
    throw py::error_already_set();
}

NewBytes::NewBytes(uint64_t sizeBytes)
    : object(checked(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(sizeBytes)))) {}

MutableBytes NewBytes::bytes() const {
  return {reinterpret_cast<std::byte*>(PyBytes_AS_STRING(object.ptr())),
          static_cast<size_t>(PyBytes_GET_SIZE(object.ptr()))};
}

}  // namespace errand::python
