"""The Python package on the simulator, which must be the libcuda.so.1 that the loader finds."""

import ctypes
import os
import re
import sys
import tempfile
import threading
import types
import weakref
from pathlib import Path

import berth
import pytest
from berth import _native

MiB = 2**20

DEVICE = (False, -1)
runtime = ctypes.CDLL("libcuda.so.1")
# A build with per-thread default streams renames the function.
copy_async = getattr(runtime, "cudaMemcpyAsync", None) or runtime.cudaMemcpyAsync_ptsz


def new_stream():
    stream = ctypes.c_void_p()
    assert runtime.cudaStreamCreateWithFlags(ctypes.byref(stream), 1) == 0
    return stream.value


def use_on(stream, address):
    """Queues work that stays unfinished until something waits for it."""
    arguments = [
        ctypes.c_void_p(address),
        ctypes.c_void_p(address + 512),
        ctypes.c_size_t(4),
        4,
        ctypes.c_void_p(stream),
    ]
    assert copy_async(*arguments) == 0


def stand_in_for_torch(has_started=False, lacks=()):
    """Gives the functions that install() passes to it, by the names of their hooks."""
    given = {}

    class Pluggable:
        def __init__(self, path, *names):
            given.update({name: ctypes.cast(ctypes.CDLL(path)[name], ctypes.c_void_p).value for name in names})
            setters = [name for name in berth.torch._HOOKS if name not in lacks]
            self._allocator = types.SimpleNamespace(
                **{each: lambda f, each=each: given.update({each: f}) for each in setters}
            )

    memory = types.SimpleNamespace(
        CUDAPluggableAllocator=Pluggable, change_current_allocator=lambda _: given.update(current=True)
    )
    sys.modules["torch"] = types.SimpleNamespace(
        __version__="0.0",
        version=types.SimpleNamespace(cuda="13.0"),
        cuda=types.SimpleNamespace(is_initialized=lambda: has_started, memory=memory),
        _C=types.SimpleNamespace(),
    )
    return given


def installed_hooks(given):
    berth.torch.install()
    pointer, size, number = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    return (
        ctypes.CFUNCTYPE(pointer, size, number, pointer)(given["berth_torch_allocate"]),
        ctypes.CFUNCTYPE(None, pointer, size, number, pointer)(given["berth_torch_free"]),
        ctypes.CFUNCTYPE(None, pointer, pointer)(given["set_record_stream_fn"]),
    )


def test_importing_berth_imports_no_framework():
    assert not {"torch", "cupy", "numba", "numpy"} & sys.modules.keys()
    assert all(callable(each.install) for each in (berth.torch, berth.cupy, berth.numba))


def test_statistics_peaks_and_trim_follow_each_pool():
    block = _native.allocate((False, 1), 3 * MiB)
    pinned = _native.allocate((True, -1), 1000)
    assert (block.size, berth.statistics(1).used_bytes, berth.statistics().used_bytes) == (3 * MiB, 3 * MiB, 0)
    assert berth.statistics(pinned=True).requested_bytes == pinned.size
    del block
    berth.trim(1)
    assert (berth.statistics(1).reserved_bytes, berth.statistics(1).peak_used_bytes) == (0, 3 * MiB)
    berth.reset_peaks(1)
    assert (berth.statistics(1).peak_used_bytes, berth.statistics(1).frees) == (0, 1)


def test_a_limit_is_kept_and_lifted():
    berth.set_limit(8 * MiB)
    with pytest.raises(berth.OutOfMemoryError, match=re.escape("limit is 8.0 MiB")):
        _native.allocate(DEVICE, 9 * MiB)
    berth.set_limit(None)
    assert _native.allocate(DEVICE, 9 * MiB).ptr != 0


def test_bad_arguments_get_clear_errors():
    with pytest.raises(ValueError, match="no GPU 7"):
        berth.statistics(7)
    with pytest.raises(ValueError, match="pinned"):
        berth.trim(0, pinned=True)
    with pytest.raises(ValueError, match="-1 bytes"):
        berth.set_limit(-1)
    with pytest.raises(TypeError, match="a limit in bytes must be an int, not '1GiB'"):
        berth.set_limit("1GiB")
    with pytest.raises(TypeError, match="a GPU's number must be an int, not False"):
        berth.suspend(False)
    with pytest.raises(FileNotFoundError, match="/no/such/folder"):
        berth.snapshot("/no/such/folder/file.csv")


def test_suspend_gives_the_memory_back_and_resume_restores_it():
    block = _native.allocate(DEVICE, 4 * MiB)
    text = ctypes.create_string_buffer(b"kept")
    copy_async(ctypes.c_void_p(block.ptr), text, ctypes.c_size_t(4), 4, None)
    berth.suspend()
    assert berth.statistics().reserved_bytes == 0
    with pytest.raises(ValueError, match="suspended"):
        _native.allocate(DEVICE, 1)
    berth.resume()
    text.value = b"lost"
    copy_async(text, ctypes.c_void_p(block.ptr), ctypes.c_size_t(4), 4, None)
    assert text.value == b"kept"


@pytest.mark.environment(BERTH_SNAPSHOT="/dev/null")
def test_a_snapshot_has_each_block_with_its_python_frames():
    def load_weights():
        return _native.allocate_on(0, 3 * MiB, stream, True)

    stream = new_stream()
    block = load_weights()
    with tempfile.TemporaryDirectory() as folder:
        taken = berth.snapshot(Path(folder, "now.csv"))
        assert "load_weights at" in Path(folder, "now.csv").read_text(encoding="utf-8")
    [live] = taken.live
    assert (live.address, live.bytes, live.stream) == (block.ptr, 3 * MiB, stream)
    assert any(each.startswith(f"load_weights at {__file__}:") for each in live.stack), live.stack
    assert taken.free == [berth.Range(block.ptr + 3 * MiB, MiB)]


def test_a_block_keeps_its_stream_alive():
    class Keeper:
        pass

    keeper = Keeper()
    watch = weakref.ref(keeper)
    block = _native.allocate_on(0, MiB, new_stream(), keeper)
    del keeper
    assert watch() is not None
    del block
    assert watch() is None


def test_a_block_on_the_default_stream_is_reused_whichever_gpu_is_current_at_its_free():
    runtime.cudaSetDevice(1)
    block = _native.allocate_on(1, 4 * MiB, 0, True)
    address = block.ptr
    runtime.cudaSetDevice(0)
    del block
    runtime.cudaSetDevice(1)
    assert _native.allocate_on(1, 4 * MiB, 0, True).ptr == address


def test_installing_into_pytorch_too_late_or_without_a_hook_changes_nothing():
    given = stand_in_for_torch(has_started=True)
    with pytest.raises(RuntimeError, match="already used CUDA"):
        berth.torch.install()
    assert "current" not in given
    given = stand_in_for_torch(lacks=["set_record_stream_fn"])
    with pytest.raises(RuntimeError, match="lacks set_record_stream_fn"):
        berth.torch.install()
    assert "current" not in given


def test_the_hooks_for_pytorch_honour_record_stream_and_empty_cache():
    given = stand_in_for_torch()
    allocate, free, record_stream = installed_hooks(given)
    side = new_stream()
    first = allocate(4 * MiB, 0, None)
    use_on(side, first)
    record_stream(first, side)
    record_stream(id(given), side)  # Memory that PyTorch does not own.
    free(first, 4 * MiB, 0, None)
    second = allocate(4 * MiB, 0, None)
    assert second != first
    free(second, 4 * MiB, 0, None)
    ctypes.CFUNCTYPE(None)(given["set_reset_fn"])()
    assert berth.statistics().reserved_bytes == 0


def test_record_stream_covers_the_default_stream_of_another_gpu():
    allocate, free, record_stream = installed_hooks(stand_in_for_torch())
    first = allocate(4 * MiB, 0, None)
    runtime.cudaSetDevice(1)
    use_on(None, first)
    runtime.cudaSetDevice(0)
    record_stream(first, None)
    free(first, 4 * MiB, 0, None)
    assert allocate(4 * MiB, 0, None) != first


def test_a_failure_of_a_c_out_of_memory_callback_is_an_out_of_memory_error():
    library = ctypes.CDLL(_native.__file__)
    library.berth_pool_default.restype = ctypes.c_void_p
    cuda_kind = 2
    pool = ctypes.c_void_p(library.berth_pool_default(cuda_kind, 0))

    @ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_size_t, ctypes.POINTER(ctypes.c_void_p))
    def report_failure(data, _size, failure):
        failure[0] = data
        return False

    assert library.berth_pool_on_out_of_memory(pool, report_failure, pool, None) == 0
    berth.set_limit(8 * MiB)
    with pytest.raises(berth.OutOfMemoryError, match="callback"):
        _native.allocate(DEVICE, 9 * MiB)


def fail_to_allocate():
    with pytest.raises(berth.OutOfMemoryError):
        _native.allocate(DEVICE, 2**50)


@pytest.mark.environment(BERTH_SNAPSHOT="failed.csv")
def test_a_later_snapshot_spares_a_file_of_the_same_name_in_another_folder():
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        Path(second, "failed.csv").write_text("mine", encoding="utf-8")
        for folder in (first, second):
            os.chdir(folder)
            fail_to_allocate()
        assert Path(second, "failed.csv").read_text(encoding="utf-8") == "mine"


@pytest.mark.environment(BERTH_SNAPSHOT="failed.csv")
def test_threads_with_and_without_the_interpreters_lock_can_fail_at_once():
    library = ctypes.PyDLL("libberth.so.0")  # Its calls keep the lock, as most extensions' do.
    library.berth_pool_default.restype = library.berth_allocate.restype = ctypes.c_void_p
    arguments = ctypes.c_void_p(library.berth_pool_default(2, 0)), ctypes.c_size_t(2**50), ctypes.c_size_t(1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        other = threading.Thread(target=lambda: [fail_to_allocate() for _ in range(50)])
        other.start()
        while other.is_alive():
            assert library.berth_allocate(*arguments) is None


def test_a_daemon_thread_that_allocates_lets_the_process_exit():
    def allocate_for_ever():
        while _native.allocate_on(0, MiB, 0, True).ptr:
            has_started.set()

    has_started = threading.Event()
    threading.Thread(target=allocate_for_ever, daemon=True).start()
    assert has_started.wait(10)
