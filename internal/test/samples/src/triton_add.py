"""Writes data/triton_add.ptx and data/triton_add.cubin. Needs Triton 3.6."""

from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def add(x, y, o, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    m = i < n
    tl.store(o + i, tl.load(x + i, m) + tl.load(y + i, m), m)


source = triton.compiler.ASTSource(
    fn=add,
    signature={"x": "*fp32", "y": "*fp32", "o": "*fp32", "n": "i32", "BLOCK": "constexpr"},
    constexprs={"BLOCK": 1024},
)
kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": 4})

data = Path(__file__).resolve().parent.parent / "data"
(data / "triton_add.ptx").write_text(kernel.asm["ptx"])
(data / "triton_add.cubin").write_bytes(kernel.asm["cubin"])
