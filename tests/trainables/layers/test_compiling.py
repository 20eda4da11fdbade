"""Numba is imported only for real work, and compiles each kernel once for all processes."""

import subprocess
import sys

import numba
import torch
from numba.core import caching

from kshot_trainables.layers.kernels import compiling
from kshot_trainables.layers.kernels.vectors import load, store
from tests.trainables.layers.comparing import noise

BUILD_A_MODEL = """
import sys
from tests.trainables.test_parts import build
build(32, backbone="conv64", head="relation")
assert "numba" not in sys.modules
"""


def copy_vectors(source, target):
    for row in range(len(source)):
        store(target, (row, 0), load(source, (row, 0)))


def compiled_anew(dtype):
    """The kernel as a new process would find it, after one call."""
    source = noise(2, 32)
    target = torch.empty(2, 32, dtype=dtype)
    compiled = compiling._compiled.__wrapped__(copy_vectors, (source.dtype, dtype))
    compiled(compiling._as_array(source), compiling._as_array(target))
    assert torch.equal(target, source.to(dtype))
    return compiled


def test_each_variant_is_compiled_once_into_files_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    dtypes = [torch.float32, torch.bfloat16] * 2
    assert [len(compiled_anew(dtype).stats.cache_hits) for dtype in dtypes] == [0, 0, 1, 1]
    assert len(list(tmp_path.rglob("*.nbi"))) == 2


def test_a_kernel_runs_where_no_folder_can_be_written_to(monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    assert compiled_anew(torch.float32).stats.cache_path is None


def test_bf16_is_rounded_as_torch_rounds_it():
    upper_halves = torch.arange(2**16, dtype=torch.int32) << 16
    lower_halves = torch.tensor([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], dtype=torch.int32)
    source = (upper_halves[:, None] | lower_halves).view(torch.float32).view(-1, 32)
    target = torch.empty_like(source, dtype=torch.bfloat16)
    compiling.kernel(copy_vectors)(source, target)
    torch.testing.assert_close(target, source.bfloat16(), rtol=0, atol=0, equal_nan=True)


def test_building_a_model_does_not_import_numba():
    subprocess.run([sys.executable, "-c", BUILD_A_MODEL], check=True)
