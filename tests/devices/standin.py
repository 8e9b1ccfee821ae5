"""A PyTorch device that is really the CPU, and is stricter than a GPU.

It counts copies, waits and memory. An asynchronous copy is delivered as late as CUDA allows, and
until then its target holds junk. Using memory on a stream that has not waited for its writer, or
has not been recorded with the allocator, is an error. Importing this changes PyTorch for the whole
process. It never ships.
"""

import collections
import contextlib
import sys
import threading
import weakref

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_flatten, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
counts = collections.Counter()  # "uploads", "downloads", "pageable", "waits" and "uploaded bytes".
memory = {"used": 0, "peak": 0}
_lock, _thread = threading.RLock(), threading.local()
_pinned = weakref.WeakSet()
_late = []  # Copies to the host: the stream, its tick, and how to deliver.
_host_has_seen = collections.Counter()


class Stream:
    def __init__(self, device=None):
        self.seen = collections.Counter()  # For each stream, how much of its work comes first.

    def tick(self):
        self.seen |= _host_has_seen
        self.seen[self] += 1
        return self.seen[self]

    def record_event(self):
        return self.seen.copy()

    def wait_event(self, event):
        with _lock:
            self.seen |= event

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def synchronize(self):
        global _host_has_seen
        with _lock:
            counts["waits"] += 1
            _host_has_seen |= self.seen
            for copy in [one for one in _late if one[1] <= _host_has_seen[one[0]]]:
                _late.remove(copy)
                copy[2]()


_default_stream = Stream()


def current_stream(device=None):
    return getattr(_thread, "stream", _default_stream)


@contextlib.contextmanager
def stream(chosen):
    earlier, _thread.stream = current_stream(), chosen
    try:
        yield
    finally:
        _thread.stream = earlier


def set_device(device):
    pass


def current_device():
    return 0


def device_count():
    return 1


def is_available():
    return True


def _is_in_bad_fork():
    return False


def manual_seed_all(seed):
    pass


def get_amp_supported_dtype():
    return [torch.float16, torch.bfloat16]


is_initialized = is_available


class _Block:
    """What is known of one allocation."""

    def __init__(self, size):
        self.streams, self.arriving = {current_stream()}, None
        self.writer = self.reader = None  # The latest, and a copy to the host: a stream and a tick.
        _count_memory(size)
        weakref.finalize(self, _count_memory, -size)

    def use(self):
        assert current_stream() in self.streams, "the allocator may reuse this; call record_stream"
        assert _is_over(self.writer), "this stream has not waited for the tensor's writer"
        if self.arriving:
            self.arriving, deliver = None, self.arriving
            deliver()

    def write(self):
        assert _is_over(self.reader), "another stream is still copying the tensor"
        self.writer = current_stream(), current_stream().tick()


def _is_over(work):
    return work is None or work[1] <= (current_stream().seen | _host_has_seen)[work[0]]


def _count_memory(size):
    memory["used"] += size
    memory["peak"] = max(memory["peak"], memory["used"])


def _block_of(inner):
    storage = inner.untyped_storage()
    if not hasattr(storage, "block"):
        storage.block = _Block(storage.nbytes())
        storage.block.write()
    return storage.block


class OnStandIn(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        place = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        made = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=DEVICE, **place
        )
        made.inner = inner
        _block_of(inner)
        return made

    def __repr__(self):
        return f"OnStandIn({self.inner})"

    def tolist(self):
        return self.cpu().tolist()

    def record_stream(self, other):
        _block_of(self.inner).streams.add(other)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace == "embank":
            return func._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        if func is aten.copy_.default and args[0].device != args[1].device:
            return _copy(*args, **kwargs)
        if func is aten._to_copy.default and (kwargs.get("device") or DEVICE).type == "cpu":
            is_async = kwargs.get("non_blocking", False)
            dtype = kwargs.get("dtype") or args[0].dtype
            return _copy(_empty(args[0].shape, dtype=dtype, pin_memory=is_async), args[0], is_async)
        with _lock:
            result = _compute(func, args, kwargs)
        if func is aten._local_scalar_dense.default or func is aten.nonzero.default:
            current_stream().synchronize()
        is_aliasing = any(one.alias_info for one in func._schema.returns)
        return return_and_correct_aliasing(func, args, kwargs, result) if is_aliasing else result


def _compute(func, args, kwargs):
    for tensor in tree_flatten((args, kwargs))[0]:
        if isinstance(tensor, OnStandIn):
            func.is_view or _block_of(tensor.inner).use()
        elif isinstance(tensor, torch.Tensor) and tensor.ndim > 0:
            raise RuntimeError(f"{func} expected all tensors to be on the same device")
    inner_args, inner_kwargs = tree_map_only(OnStandIn, lambda one: one.inner, (args, kwargs))
    if "device" in inner_kwargs:
        inner_kwargs["device"] = "cpu"
    result = tree_map_only(torch.Tensor, OnStandIn, func(*inner_args, **inner_kwargs))
    if func is aten.embedding_dense_backward.default:  # CUDA's has a buffer of partial sums.
        _Block(args[0].nbytes // 10 + min(args[0].nbytes, result.nbytes))
    for argument, value in zip(func._schema.arguments, inner_args, strict=False):
        if argument.alias_info and argument.alias_info.is_write:
            tree_map_only(torch.Tensor, lambda one: _block_of(one).write(), value)
    return result


def _copy(target, source, non_blocking=False):
    is_upload = isinstance(target, OnStandIn)
    host = source if is_upload else target
    is_pinned = host.untyped_storage() in _pinned
    with _lock:
        counts.update({"uploads" if is_upload else "downloads": 1, "pageable": int(not is_pinned)})
        if is_upload:
            counts["uploaded bytes"] += source.nbytes
            block, inner = _block_of(target.inner), target.inner
            block.use()
            block.write()
            held = source if is_pinned and non_blocking else source.clone()
            block.arriving = lambda: inner.copy_(held)
        else:
            block = _block_of(source.inner)
            block.use()
            block.reader = current_stream(), current_stream().tick()
            value, place = source.inner.clone(), target.data
            place.fill_(torch.nan if target.is_floating_point() else 77)
            _late.append((*block.reader, lambda: place.copy_(value)))
        if not (non_blocking and is_pinned):
            current_stream().synchronize()
    return target


def _empty(*size, pin_memory=False, **options):
    made = _real_empty(*size, **options)
    if pin_memory:
        _pinned.add(made.untyped_storage())
    return made


def _allocate(func):
    def allocate(*args, **options):
        inner = func(*args, **{**options, "device": torch.device("cpu"), "pin_memory": None})
        return OnStandIn(inner.fill_(torch.nan if inner.is_floating_point() else 77))

    return allocate


def _arange(*args, **options):
    return OnStandIn(torch.arange(*args, dtype=options.get("dtype")))


_setup_privateuseone_for_python_backend("standin", sys.modules[__name__])
DEVICE = torch.device("standin", 0)
_real_empty, torch.empty = torch.empty, _empty
_kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")
_kernels.impl("empty.memory_format", _allocate(aten.empty.memory_format))
_kernels.impl("empty_strided", _allocate(aten.empty_strided.default))
for _name in ("arange", "arange.start", "arange.start_step"):
    _kernels.impl(_name, _arange)
