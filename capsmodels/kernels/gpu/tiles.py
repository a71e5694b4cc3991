"""Loading, storing and multiplying stacks of small matrices inside a kernel. Every sum is kept in float32.

The products of stacks are plain sums, since `dot` would pad a capsule to 16 dimensions. Triton spreads a tile's last
axes over threads, so a sum over its first axis needs no exchange between them.
"""

import torch
import triton
import triton.language as tl

SHORTEST_SIDE = 16  # of a matrix that `dot` takes


def products_on(device: torch.device, in_bfloat16: bool) -> str:
    """How `dot` multiplies. Three TF32 products are as exact as one in float32. Neither kind exists before sm_80."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        return "ieee"
    is_interpreted = device.type == "cpu"  # Triton's interpreter multiplies bfloat16's bits as whole numbers.
    return "bfloat16" if in_bfloat16 and not is_interpreted else "tf32x3"


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, PRODUCTS: tl.constexpr) -> tl.tensor:
    if PRODUCTS == "bfloat16":
        product = tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16))
    else:
        product = tl.dot(a, b, input_precision=PRODUCTS)
    return product


@triton.jit
def block_of(block: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """The indices in a block, in 64 bits, since a tensor may hold more than 2³¹ values."""
    return block * tl.full((), SIZE, tl.int64) + tl.arange(0, SIZE)


@triton.jit
def locate(
    matrices: tl.tensor, count: tl.tensor, M: tl.constexpr, N: tl.constexpr, M_PAD: tl.constexpr, N_PAD: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The offsets of these matrices in a stack [count, M, N], and which of them lie inside it."""
    stack, rows, columns = matrices[:, None, None], tl.arange(0, M_PAD)[None, :, None], tl.arange(0, N_PAD)[None, None]
    return (stack * M + rows) * N + columns, (stack < count) & (rows < M) & (columns < N)


@triton.jit
def load(pointers: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(pointers, inside, 0.0).to(tl.float32)


@triton.jit
def a_b(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """a @ b."""
    return tl.sum(tl.permute(a, 2, 0, 1)[:, :, :, None] * tl.permute(b, 1, 0, 2)[:, :, None, :], 0)


@triton.jit
def a_bt(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """a @ b.mT."""
    return a_b(a, tl.permute(b, 0, 2, 1))


@triton.jit
def at_b(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """a.mT @ b."""
    return a_b(tl.permute(a, 0, 2, 1), b)
