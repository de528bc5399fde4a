"""Makes Triton's interpreter a stricter and quicker stand-in for a GPU.

The patches touch private parts of Triton, and work on 3.6 and 3.9. `test_interpreter.py` shows that
each check can fail.
"""

import dataclasses
import os
import sys
import types
import warnings

import numpy as np
import torch

# Programs get this many times their rows on a GPU. `test_paths.py` also runs the real tile sizes.
MORE_ROWS = 16


def _replace(owner, name):
    """Decorates `patch(original, ...)`, which takes the place of `owner.name`."""
    original = getattr(owner, name)
    return lambda patch: setattr(owner, name, lambda *a, **k: patch(original, *a, **k))


def _cached_by(function, key):
    results = {}

    def call(*arguments):
        name = key(*arguments)
        if name not in results:
            results[name] = function(*arguments)
        return results[name]

    return call


def _tensors(arguments):
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _tensors(argument)
        elif torch.is_tensor(argument):
            yield argument


class _Memory:
    """The tensors of one launch, and the program that last wrote, or read, each element."""

    NOBODY, SEVERAL = -1, -2

    def __init__(self, tensors):
        assert all(t.is_contiguous() for t in tensors), "kernels take contiguous tensors"
        self.spans = {(t.data_ptr(), t.data_ptr() + t.nbytes, t.element_size()) for t in tensors}
        self.history = {}

    def access(self, pointers, mask, program, writes):
        """One load or store must stay inside one tensor, and race with no other program."""
        at = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        if not at.size:
            return
        low, high = int(at.min()), int(at.max())
        span = next((s for s in self.spans if s[0] <= low and high < s[1]), None)
        if span is None:
            raise IndexError(f"a {'store' if writes else 'load'} is out of bounds")
        start, stop, size = span
        if span not in self.history:
            self.history[span] = np.full((2, (stop - start) // size), self.NOBODY, np.int32)
        writer, reader = self.history[span]
        element = (at - np.uint64(start)) // np.uint64(size)
        for other in (writer[element], reader[element])[: 1 + writes]:
            if ((other != self.NOBODY) & (other != program)).any():
                raise RuntimeError("two programs of one launch race for an element")
        if writes:
            writer[element] = program
        else:
            earlier = reader[element]
            alone = (earlier == self.NOBODY) | (earlier == program)
            reader[element] = np.where(alone, program, self.SEVERAL)


def _check_memory(interpreter):
    builder = interpreter.InterpreterBuilder

    @_replace(interpreter.GridExecutor, "_init_args_hst")
    def _(original, executor, arguments, keywords):
        builder.memory = _Memory(list(_tensors([*arguments, *keywords.values()])))
        return arguments, keywords  # they are on the CPU already, and need no copy

    interpreter.GridExecutor._restore_args_dev = lambda *arguments: None

    @_replace(builder, "create_masked_load")
    def _(original, self, pointers, mask, *rest):
        self.memory.access(pointers, mask, self.grid_idx[0], False)
        return original(self, pointers, mask, *rest)

    @_replace(builder, "create_masked_store")
    def _(original, self, pointers, values, mask, *rest):
        self.memory.access(pointers, mask, self.grid_idx[0], True)
        return original(self, pointers, values, mask, *rest)


def _act_like_hardware(interpreter, tl):
    builder = interpreter.InterpreterBuilder

    @_replace(builder, "cast_impl")
    def _(original, self, x, to):
        """The interpreter truncates to bfloat16, where a GPU rounds to nearest."""
        if (x.dtype.scalar, to.scalar) == (tl.float32, tl.bfloat16):
            bits = torch.tensor(x.data).bfloat16().view(torch.uint16).numpy()
            return interpreter.TensorHandle(bits, tl.bfloat16)
        if (x.dtype.scalar, to.scalar) == (tl.bfloat16, tl.float32):
            values = (x.data.astype(np.uint32) << 16).view(np.float32)
            return interpreter.TensorHandle(values, tl.float32)
        return original(self, x, to)

    @_replace(interpreter, "_patch_lang_tensor")
    def _(original, tensor, scope):
        """On 3.6, a run-time number cannot bound a `range`."""
        original(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    @_replace(interpreter.GridExecutor, "__call__")
    def _(original, *arguments, **keywords):
        """A GPU produces infinities and NaN without a warning."""
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "All-NaN")
            return original(*arguments, **keywords)


def _speed_up(interpreter, tl):
    builder = interpreter.interpreter_builder
    # The interpreter would compute overflow checks and never use them.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    # Each launch, and each call of a device function, would patch `tl` again.
    interpreter._patch_lang(types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter._patch_lang = lambda function: interpreter._LangPatchScope()

    @_replace(interpreter.ReduceOps, "apply_impl")
    def _(original, self, inputs):
        """Sorting networks exchange by XOR, which would be reduced one element at a time."""
        if self.combine_fn is not tl.standard._xor_combine:
            return original(self, inputs)
        result = np.bitwise_xor.reduce(inputs[0].handle.data, self.axis, keepdims=self.keep_dims)
        return self.to_tensor(result, inputs[0].dtype)

    def sort(x, descending=False):
        values = np.sort(x.handle.data)[..., :: -1 if descending else 1].copy()
        return tl.tensor(interpreter.TensorHandle(values, x.handle.dtype), x.type)

    tl.sort = sort


def _cache_types(interpreter, tl):
    """Without this, two thirds of the interpreter's time goes into rebuilding the same types."""
    interpreter._get_np_dtype = _cached_by(interpreter._get_np_dtype, lambda type: type.scalar.name)

    def fields(initialise):
        def make(*arguments):
            blank = types.SimpleNamespace()
            initialise(blank, *arguments)
            return vars(blank)

        return make

    def block_key(element, shape):
        return element.name, *map(int, shape)

    block_fields = _cached_by(fields(tl.block_type.__init__), block_key)

    def block(self, element_ty, shape):
        self.__dict__.update(block_fields(element_ty, shape))

    def tensor_fields(type, initialise=tl.tensor.__init__):
        blank = object.__new__(tl.tensor)
        initialise(blank, None, type)
        return vars(blank)

    known = _cached_by(tensor_fields, lambda type: type.name)

    def tensor(self, handle, type):
        self.__dict__.update(known(type), handle=handle)

    tl.block_type.__init__, tl.tensor.__init__ = block, tensor

    @_replace(interpreter.TritonSemantic, "broadcast_impl_value")
    def _(original, self, left, right):
        same = left.shape is right.shape or left.type.name == right.type.name
        return (left, right) if same else original(self, left, right)


def _adapt_to_small_inputs():
    """The interpreter is as quick for many rows as for one, so programs get more rows."""
    from fastgraph.graph import triton as sorting
    from fastgraph.ops.aggregate.triton_walk import Walk
    from fastgraph.ops.neighbors import triton as topk

    @_replace(Walk, "__init__")
    def _(original, walk, *arguments, **keywords):
        original(walk, *arguments, **keywords)
        walk.items *= MORE_ROWS

    @_replace(topk, "queries_per_program")
    def _(original, *arguments):
        return original(*arguments) * MORE_ROWS

    sorting.COUNTING_TILE = (512, 1024)
    topk.FEW_CANDIDATES = 32  # so that the interpreter's small inputs reach the filter


def install():
    """From here on, this process runs Triton kernels on CPU tensors, and compiles none."""
    assert "triton" not in sys.modules or os.environ.get("TRITON_INTERPRET") == "1"
    os.environ["TRITON_INTERPRET"] = "1"
    import triton.language as tl
    from triton.runtime import interpreter

    _check_memory(interpreter)
    _act_like_hardware(interpreter, tl)
    _speed_up(interpreter, tl)
    _cache_types(interpreter, tl)

    _adapt_to_small_inputs()
