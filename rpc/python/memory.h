// The memory of Python objects, kept in place for a transfer.
#pragma once

#include <errand/protocols/bulk_data.h>
#include <errand/rpc/python/objects.h>

#include <deque>
#include <vector>

namespace errand::python {

class Memory : public Held {
 public:
  enum class Use : uint8_t { Read, Write };

  /// Of an object with the buffer protocol or DLPack, or of a list or a tuple of those. Throws a Mistake if
  /// its bytes are not one run in C order, or cannot be put to this use.
  static std::shared_ptr<Memory> pin(py::handle value, Use use);
  ~Memory() override;

  /// These two are valid while this is.
  Source source() const;
  Destination destination() const;
  bool onDevice() const { return kind_ != nullptr; }
  /// Whether it is all in `bytes` objects, which never change.
  bool immutable() const { return immutable_; }

 private:
  void add(py::handle value, Use use);
  void addBuffer(const Py_buffer& view, py::handle value, Use use);
  void addTensor(py::handle value, Use use);
  void addPiece(void* start, size_t sizeBytes, MemoryKind* kind);

  std::deque<Py_buffer> views_;
  std::vector<py::object> capsules_;
  std::vector<Bytes> sources_;
  std::vector<MutableBytes> destinations_;
  MemoryKind* kind_ = nullptr;
  bool immutable_ = true;
};

/// A buffer for the length of a scope.
class View {
 public:
  /// Leaves no error set if the object has none.
  explicit View(py::handle value);
  View(const View&) = delete;
  ~View() { PyBuffer_Release(&view_); }

  explicit operator bool() const { return view_.obj != nullptr; }
  Py_buffer* operator->() { return &view_; }
  /// In C order, however it lies.
  void copyTo(void* destination);

 private:
  Py_buffer view_{};
};

/// Whether a buffer's items are, or contain, pointers to Python objects.
bool holdsObjects(const char* format);

/// A `bytes` object that a transfer is to fill, before Python sees it.
struct NewBytes : Held {
  explicit NewBytes(uint64_t sizeBytes);
  MutableBytes bytes() const;

  py::object object;
};

}  // namespace errand::python
