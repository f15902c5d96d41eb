"""NCCL and MPI on pool memory, with one GPU."""

import ctypes
import shutil
import subprocess
import sys

import berth
import pytest
from requirements import needs_gpu_and

MiB = 2**20


def reduce_with_nccl():
    import cupy
    from cupy.cuda import nccl

    berth.cupy.install()
    communicator = nccl.NcclCommunicator(1, nccl.get_unique_id(), 0)
    library, handle = ctypes.CDLL("libnccl.so.2"), ctypes.c_void_p(communicator.comm)
    for value in range(1, 4):  # The same addresses get other pages.
        given, result = cupy.full(25 * MiB, value, dtype="f4"), cupy.zeros(25 * MiB, dtype="f4")
        registrations = [ctypes.c_void_p(), ctypes.c_void_p()]
        for array, registration in zip((given, result), registrations):
            place = ctypes.c_void_p(array.data.ptr), ctypes.c_size_t(array.nbytes)
            assert library.ncclCommRegister(handle, *place, ctypes.byref(registration)) == 0
        communicator.allReduce(given.data.ptr, result.data.ptr, given.size, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, 0)
        assert (result == value).all().item()
        assert all(each.value and library.ncclCommDeregister(handle, each) == 0 for each in registrations)
        del given, result, array
        berth.trim()


@pytest.mark.environment(NCCL_SOCKET_IFNAME="lo")
@needs_gpu_and("cupy")
def test_nccl_registers_pages_and_reduces_them():
    reduce_with_nccl()


@pytest.mark.environment(NCCL_SOCKET_IFNAME="lo", BERTH_DEVICE_BACKING="slabs")
@needs_gpu_and("cupy")
def test_nccl_registers_slabs_and_reduces_them():
    reduce_with_nccl()


@needs_gpu_and("torch", "cupy")
@pytest.mark.environment(NCCL_SOCKET_IFNAME="lo")
def test_under_pytorch_suspend_is_refused_only_while_an_nccl_communicator_exists():
    import torch
    from cupy.cuda import nccl

    berth.torch.install()
    tensor = torch.ones(MiB, device="cuda")
    berth.suspend()
    berth.resume()
    communicator = nccl.NcclCommunicator(1, nccl.get_unique_id(), 0)
    with pytest.raises(ValueError, match="NCCL_GRAPH_REGISTER=0"):
        berth.suspend()
    communicator.destroy()
    berth.suspend()
    berth.resume()
    assert tensor.sum().item() == MiB


def exchange_as_one_rank():
    import cupy
    import cupyx
    from mpi4py import MPI

    berth.cupy.install()
    world = MPI.COMM_WORLD
    on_device = cupy.zeros(25 * MiB, dtype="f4")
    assert cupy.cuda.runtime.ipcGetMemHandle(on_device.data.ptr), "with MPI loaded, the pool is to use slabs"
    takes_device_pointers = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", lambda: 0)()
    arrays = [cupyx.zeros_pinned(25 * MiB, dtype="f4"), *([on_device] if takes_device_pointers else [])]
    for array in arrays:
        array[:] = world.rank + 1
        cupy.cuda.Device().synchronize()
        world.Send(array, 1) if world.rank == 0 else world.Recv(array, 0)
        assert (array == 1).all()
    print(f"rank {world.rank} passed {len(arrays)} kinds")


def run_two_ranks():
    if shutil.which("mpirun") is None:
        pytest.skip("needs mpirun")
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader", "-np", "2"]
    done = subprocess.run([*command, sys.executable, "-B", __file__], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and done.stdout.count("passed") == 2, done.stdout + done.stderr
    return done.stdout


@needs_gpu_and("cupy", "mpi4py")
def test_open_mpi_sends_pinned_memory_between_two_ranks():
    run_two_ranks()


@needs_gpu_and("cupy", "mpi4py")
def test_open_mpi_sends_device_memory_between_two_ranks():
    if "passed 2 kinds" not in run_two_ranks():
        pytest.skip("this Open MPI takes no device pointers")


if __name__ == "__main__":
    exchange_as_one_rank()
