"""Runs under qemu: loads the real CPU module, and calls it for `host.py` over a pipe.

The module needs only three C functions from torch. They are mocked here, because importing torch
under qemu would be slow.
"""

import ctypes
import importlib.util
import io
import pickle
import struct
import sys
import threading
import types
from ctypes import CFUNCTYPE, POINTER, c_int32, c_int64, c_uint32, c_void_p

# For each dtype, DLPack's type code and number of bits.
DTYPES = {"float32": (2, 32), "float64": (2, 64), "float16": (2, 16), "bfloat16": (4, 16)}
DTYPES |= {"int32": (0, 32), "int64": (0, 64)}


@CFUNCTYPE(c_int32, ctypes.py_object, c_void_p)
def view(tensor, out):
    ctypes.memmove(out, tensor.view, len(tensor.view))
    return 0


EXCHANGE = ctypes.create_string_buffer(
    struct.pack("2I5P", 1, 0, 0, 0, 0, 0, ctypes.cast(view, c_void_p).value)
)
make_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_void_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Tensor:
    """A mock `torch.Tensor`. `view` and `EXCHANGE` are the two structs of csrc/common/dlpack.h."""

    __dlpack_c_exchange_api__ = make_capsule(ctypes.addressof(EXCHANGE), None, None)

    def __init__(self, address, dtype, shape, stride):
        self.sizes = [(c_int64 * len(shape))(*numbers) for numbers in (shape, stride)]
        layout = (len(shape), *DTYPES[dtype], 1, *map(ctypes.addressof, self.sizes), 0)
        self.view = struct.pack("P3i2BH2PQ", address, 1, 0, *layout)


class Server:
    def __init__(self, path):
        sys.modules["torch"] = types.SimpleNamespace(Tensor=Tensor)
        spec = importlib.util.spec_from_file_location("_fastgraph_cpu", path)
        self.objects = {None: importlib.util.module_from_spec(spec)}
        spec.loader.exec_module(self.objects[None])
        work = CFUNCTYPE(None, c_int64, c_int64, c_void_p)
        self.pool = [
            CFUNCTYPE(c_int32, c_int64, c_int64, c_int64, work, c_void_p)(self.parallel_for),
            CFUNCTYPE(c_int32, POINTER(c_uint32))(self.count_threads),
        ]
        self.threads = 1

    def parallel_for(self, begin, end, grain, work, context):
        team = [threading.Thread(target=work, args=(i, i + 1, context)) for i in range(begin, end)]
        for thread in team:
            thread.start()
        for thread in team:
            thread.join()
        return 0

    def count_threads(self, out):
        out[0] = self.threads
        return 0

    def find(self, owner):
        """The module, or its kernels for one instruction set."""
        if owner not in self.objects:
            addresses = (ctypes.cast(function, c_void_p).value for function in self.pool)
            self.objects[owner] = self.objects[None].Kernels(owner, *addresses)
        return self.objects[owner]

    def answer(self, owner, name, arguments, storages, threads):
        """The result or the exception, and the bytes of each storage that the call changed."""
        self.threads = threads
        memory = {key: ctypes.create_string_buffer(b, len(b)) for key, b in storages.items()}
        reader = pickle.Unpickler(io.BytesIO(arguments))
        reader.persistent_load = lambda t: Tensor(ctypes.addressof(memory[t[0]]) + t[1], *t[2:])
        try:
            result = getattr(self.find(owner), name)(*reader.load())
        except Exception as error:
            result = error
        return result, {key: m.raw for key, m in memory.items() if m.raw != storages[key]}


if __name__ == "__main__":
    server = Server(sys.argv[1])
    while sys.stdin.buffer.peek(1):
        pickle.dump(server.answer(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()
