"""PyTorch, CuPy and Numba on a real GPU."""

import gc
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import berth
import pytest
from requirements import needs_gpu_and

MiB = 2**20

LONG_KERNEL = 1_000_000_000  # Cycles: half a second.


def torch_on_berth():
    import torch

    berth.torch.install()
    return torch


def cupy_on_berth():
    import cupy

    berth.cupy.install()
    return cupy


@needs_gpu_and("torch")
def test_pytorch_allocates_from_berth_and_empty_cache_gives_it_back():
    torch = torch_on_berth()
    tensor = torch.ones(100 * MiB, dtype=torch.uint8, device="cuda")
    berth.torch.install()
    assert berth.statistics().used_bytes == torch.cuda.memory_allocated() == 100 * MiB
    assert torch.empty(0, device="cuda").numel() == 0
    del tensor
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_reserved(), torch.cuda.max_memory_allocated()) == (0, 100 * MiB)
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 0


@needs_gpu_and("torch")
def test_installing_after_pytorch_has_used_cuda_raises():
    import torch

    torch.ones(1, device="cuda")
    with pytest.raises(RuntimeError, match="already used CUDA"):
        berth.torch.install()


@needs_gpu_and("torch")
def test_pytorch_gets_its_own_error_when_memory_runs_out():
    torch = torch_on_berth()
    with pytest.raises(torch.OutOfMemoryError, match=re.escape("berth: cannot allocate 1.0 TiB")):
        torch.empty(2**40, dtype=torch.uint8, device="cuda")
    torch.cuda.set_per_process_memory_fraction(0.001)
    with pytest.raises(torch.OutOfMemoryError, match="limit"):
        torch.empty(1024 * MiB, dtype=torch.uint8, device="cuda")
    assert torch.ones(5, device="cuda").sum().item() == 5


@needs_gpu_and("torch")
def test_record_stream_protects_a_tensor_and_holds_up_no_stream():
    torch = torch_on_berth()
    home, side = torch.cuda.Stream(), torch.cuda.Stream()
    for count in (1000, 4 * MiB):
        for owner, user in ((torch.cuda.default_stream(), side), (home, side), (home, torch.cuda.default_stream())):
            for cycles in (1000, LONG_KERNEL):  # The first round loads the kernels, which waits.
                with torch.cuda.stream(owner):
                    tensor = torch.full((count,), 1.0, device="cuda")
                user.wait_stream(owner)
                with torch.cuda.stream(user):
                    torch.cuda._sleep(cycles)
                    copy = tensor.clone()
                tensor.record_stream(user)
                del tensor
                with torch.cuda.stream(owner):
                    later = [torch.full((count,), 2.0, device="cuda") for _ in range(4)]
                owner.synchronize()
                assert cycles != LONG_KERNEL or not user.query(), "the tensor's own stream was held up"
                torch.cuda.synchronize()
                assert copy.eq(1).all().item()
                del later


@needs_gpu_and("torch")
def test_tensors_on_several_streams_keep_their_values():
    torch = torch_on_berth()
    streams = [torch.cuda.Stream() for _ in range(4)]
    sums = []
    for step in range(400):
        with torch.cuda.stream(streams[step % 4]):
            tensor = torch.full((1 + step * 7919 % (2 * MiB),), step, device="cuda")
            torch.cuda._sleep(100_000)
            sums.append((tensor.sum(), step * tensor.numel()))
    torch.cuda.synchronize()
    assert all(found.item() == expected for found, expected in sums)


@needs_gpu_and("torch")
def test_a_captured_graph_keeps_its_memory_until_it_is_gone():
    torch = torch_on_berth()
    given = torch.zeros(4 * MiB, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = ((given + 1) * 2 + 3).max()
    for value in range(3):
        torch.cuda.empty_cache()
        bystanders = [torch.full((4 * MiB,), -1.0, device="cuda") for _ in range(4)]
        given.fill_(value)
        graph.replay()
        assert result.item() == (value + 1) * 2 + 3
        assert all(each.eq(-1).all().item() for each in bystanders)
    del graph, result, bystanders, given
    for _ in range(100):
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    assert berth.statistics().pending_bytes == 0


@needs_gpu_and("torch")
def test_graphs_that_share_a_pool_share_their_memory():
    torch = torch_on_berth()
    given = torch.ones(64 * MiB, device="cuda")
    graphs, reserved = [torch.cuda.CUDAGraph() for _ in range(3)], []
    results = []
    for graph, pool in zip(graphs, (lambda: None, graphs[0].pool, lambda: None)):
        with torch.cuda.graph(graph, pool=pool()):
            results.append((given * 2).max())
        reserved.append(berth.statistics().reserved_bytes)
    assert reserved[1] - reserved[0] < 32 * MiB and reserved[2] - reserved[1] > 200 * MiB, reserved
    for graph, result in zip(graphs, results):
        graph.replay()
        assert result.item() == 2


@needs_gpu_and("torch")
def test_a_shared_pool_outlasts_the_graph_that_began_it():
    torch = torch_on_berth()
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        shared = torch.ones(4 * MiB, device="cuda")
    with torch.cuda.graph(second, pool=first.pool()):
        shared.fill_(5)
    del first, shared
    torch.cuda.empty_cache()
    bystanders = [torch.zeros(4 * MiB, device="cuda") for _ in range(4)]
    second.replay()
    assert not any(each.any().item() for each in bystanders)


@needs_gpu_and("torch")
def test_tensors_and_graphs_outlast_suspend():
    torch = torch_on_berth()
    given = torch.arange(8 * MiB, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = (given * 2).max()
    berth.suspend()
    assert berth.statistics().reserved_bytes == 0
    berth.resume()
    graph.replay()
    assert result.item() == 2 * (8 * MiB - 1)


@needs_gpu_and("torch")
def test_pytorchs_failure_leaves_a_snapshot_with_the_scripts_frames():
    script = "import berth, torch\nberth.torch.install()\ndef hoard(): return torch.ones(2**26, device='cuda')\nx = [hoard() for _ in range(9)]"
    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "BERTH_SNAPSHOT": f"{folder}/failed.csv", "BERTH_DEVICE_LIMIT": "1GiB"}
        done = subprocess.run(
            [sys.executable, "-c", script], env=variables, capture_output=True, text=True, check=False
        )
        assert "torch.OutOfMemoryError" in done.stderr, done.stderr
        text = Path(folder, "failed.csv").read_text(encoding="utf-8")
    assert text.count("\nlive,") == 4 and "\nfailed," in text and "hoard at <string>:3" in text, text


@needs_gpu_and("cupy")
def test_cupy_allocates_device_and_pinned_memory_from_berth():
    cupy = cupy_on_berth()
    import cupyx

    array = cupy.ones(MiB, dtype="f4")
    staged = cupyx.zeros_pinned(MiB, dtype="f4")
    assert berth.statistics().used_bytes == berth.statistics(pinned=True).used_bytes == 4 * MiB
    array.get(out=staged)
    assert staged.sum() == cupy.asarray(staged).sum().item() == MiB
    assert cupy.empty(0).size == cupyx.empty_pinned(0).size == 0
    assert cupy.get_default_memory_pool().total_bytes() == 0
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(2**40, dtype="u1")


@needs_gpu_and("cupy")
def test_cupy_arrays_outlive_their_streams():
    cupy = cupy_on_berth()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        own = cupy.arange(MiB)
        stream.synchronize()
    handle = cupy.cuda.runtime.streamCreate()
    with cupy.cuda.ExternalStream(handle) as stream:
        foreign = cupy.arange(MiB)
        stream.synchronize()
    cupy.cuda.runtime.streamDestroy(handle)
    assert (own == foreign).all().item()
    del own, foreign, stream
    gc.collect()
    berth.trim()
    assert berth.statistics().reserved_bytes == 0


@needs_gpu_and("cupy")
def test_cupy_captures_a_graph():
    cupy = cupy_on_berth()
    given = cupy.ones(4 * MiB)
    (given + 1) * 2
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        stream.begin_capture()
        result = (given + 1) * 2
        graph = stream.end_capture()
        bystander = cupy.zeros(4 * MiB)
        graph.launch()
        assert (result == 4).all().item() and not bystander.any().item()


@needs_gpu_and("torch", "cupy")
def test_frameworks_reuse_each_others_memory():
    torch, cupy = torch_on_berth(), cupy_on_berth()
    for _ in range(3):
        assert torch.ones(256 * MiB, dtype=torch.uint8, device="cuda").max().item() == 1
        assert cupy.ones(256 * MiB, dtype="u1").max().item() == 1
    assert berth.statistics().peak_reserved_bytes < 300 * MiB
    borrowed = torch.from_dlpack(cupy.ones(MiB)[5:])
    borrowed.record_stream(torch.cuda.Stream())
    assert borrowed.sum().item() == MiB - 5


def use_numba():
    import numpy
    from numba import cuda

    numpy.row_stack = numpy.vstack  # numba-cuda 0.30 compiles nothing without it, and NumPy 2.5 has dropped it.

    @cuda.jit
    def double(values):
        values[cuda.grid(1)] *= 2

    array = cuda.to_device(numpy.ones(8 * MiB, dtype="f4"))
    assert berth.statistics().used_bytes == 32 * MiB
    double[8 * MiB // 256, 256](array)
    assert array[5:].copy_to_host().sum() == 2 * (8 * MiB - 5)
    free, total = cuda.current_context().get_memory_info()
    assert 0 < free < total and cuda.device_array(0).size == 0
    return array


@needs_gpu_and("numba")
def test_numba_allocates_from_berth():
    berth.numba.install()
    array = use_numba()
    with pytest.raises(RuntimeError, match="BERTH_DEVICE_BACKING"):
        array.get_ipc_handle()
    del array
    gc.collect()
    assert berth.statistics().used_bytes == 0


@pytest.mark.environment(NUMBA_CUDA_MEMORY_MANAGER="berth.numba", BERTH_DEVICE_BACKING="slabs")
@needs_gpu_and("numba")
def test_numba_finds_the_plugin_by_name_and_shares_slabs():
    assert use_numba().get_ipc_handle() is not None
    berth.numba.install()


@needs_gpu_and("numba")
def test_installing_after_numba_has_used_cuda_raises():
    from numba import cuda

    cuda.device_array(1)
    with pytest.raises(RuntimeError, match="already used CUDA"):
        berth.numba.install()
