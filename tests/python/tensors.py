"""Tensors that have only DLPack, with capsules made by hand, and memory on the model of the CUDA driver."""
import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

CPU, CUDA, OPENCL = 1, 2, 4
READ_ONLY, COPIED = 1, 2


class Versioned(ctypes.Structure):
    _fields_ = [
        ("major", c_uint32), ("minor", c_uint32), ("manager", c_void_p), ("deleter", c_void_p), ("flags", c_uint64),
        ("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32), ("dimensions", c_int32),
        ("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16),
        ("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64),
    ]


make_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
CAPSULE_NAME = b"dltensor_versioned"


class HandMade:
    """Bytes at an address."""

    def __init__(self, address, size, device=CPU, flags=0, offset=0):
        self.device = device
        self.streams = []
        self.managed = Versioned(1, 0, None, None, flags, address, device, 0, 1, 1, 8, 1, (c_int64 * 1)(size), None, offset)

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        self.streams.append(stream)
        return make_capsule(ctypes.addressof(self.managed), CAPSULE_NAME, None)


class OnlyDlpack:
    """An array, less its buffer protocol."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def on_gpu(size):
    driver = ctypes.CDLL("libcuda.so.1")
    context, address = c_void_p(), c_uint64()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuMemAlloc_v2(ctypes.byref(address), c_size_t(size)) == 0
    return HandMade(address.value, size, CUDA)
