"""The first block's Triton kernels, as far as they can be checked without a GPU."""

import copy
import subprocess
import sys

import pytest
import torch

from kshot_trainables.backbones.conv64 import conv_block
from tests.trainables.layers.comparing import assert_same, everything, noise, unsettled


def check_triton(device):
    from kshot_trainables.layers import first_block_triton

    first_block_triton._PROGRAMS = 3  # so each has several tiles
    for shape in [(3, 3, 12, 14), (2, 1, 9, 7)]:
        block = unsettled(conv_block(shape[1])).to(device)
        block.triton = True
        images = (0.5 + noise(*shape)).float().to(device)
        assert_same(block, images, tolerance=1e-4)
    traced = copy.deepcopy(block.train())
    traced.compile(backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(everything(traced, images), everything(block, images))


def test_the_triton_kernels_are_the_plain_block_in_the_interpreter(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # read when a kernel is defined, hence a new process
    subprocess.run([sys.executable, "-c", f"import {__name__} as tests; tests.check_triton('cpu')"], check=True)


@pytest.mark.parametrize("name", ["gram_kernel", "forward_kernel", "backward_kernel"])
def test_the_triton_kernels_compile_for_hoppers_tensor_cores(name, tmp_path, monkeypatch):
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from kshot_trainables.layers import first_block_triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(first_block_triton, name)
    sizes = {"HEIGHT": 84, "WIDTH": 84, "CHANNELS": 3, "TILE": 64, "FILTERS": 64}
    types = {"corners": "*i8", "count": "i32"} | dict.fromkeys(["sums", "scales", "shifts"], "*fp32")
    types |= dict.fromkeys(sizes, "constexpr")
    signature = {argument: types.get(argument, "*bf16") for argument in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, {k: v for k, v in sizes.items() if k in signature})
    assert "mma" in triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]
