"""Controlled changes to images. Each takes images [B, C, H, W] and one amount an image; 0 changes nothing."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def warp(images: Tensor, matrices: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Move the pixel at p = (right, down) from the centre to `matrices @ p + offsets`. The edge is repeated."""
    height, width = images.shape[2:]
    inverse = torch.linalg.inv_ex(matrices).inverse  # `inv` waits for the card, to check the result.
    back = torch.zeros_like(inverse[:, :, :1]) if offsets is None else -inverse @ offsets[:, :, None]
    # affine_grid measures in half-widths and half-heights; without this a rotation would shear an oblong image.
    half = torch.tensor([width / 2, height / 2]).to(images, non_blocking=True)
    theta = torch.cat([inverse * half, back], dim=2) / half[:, None]
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _matrices(*entries: Tensor | float) -> Tensor:
    like = next(entry for entry in entries if isinstance(entry, Tensor))
    return torch.stack([torch.zeros_like(like) + entry for entry in entries], dim=1).view(-1, 2, 2)


def rotation_matrices(degrees: Tensor) -> Tensor:
    angle = degrees.deg2rad()
    return _matrices(angle.cos(), angle.sin(), -angle.sin(), angle.cos())


def shear_matrices(slopes: Tensor) -> Tensor:
    return _matrices(1, slopes, 0, 1)


def rotate(images: Tensor, degrees: Tensor) -> Tensor:
    """Anticlockwise."""
    return warp(images, rotation_matrices(degrees))


def scale(images: Tensor, log_factors: Tensor) -> Tensor:
    return warp(images, _matrices(log_factors.exp(), 0, 0, log_factors.exp()))


def shear(images: Tensor, slopes: Tensor) -> Tensor:
    return warp(images, shear_matrices(slopes))


def shift(images: Tensor, pixels: Tensor) -> Tensor:
    """`pixels` [B] moves to the right; [B, 2] moves right and down."""
    offsets = pixels if pixels.ndim == 2 else F.pad(pixels[:, None], (0, 1))
    return warp(images, torch.eye(2, device=images.device).expand(len(images), 2, 2), offsets)


def thicken(images: Tensor, pixels: Tensor) -> Tensor:
    """Grow bright strokes by up to one pixel on each side, or thin them for a negative amount."""
    amount = pixels.view(-1, 1, 1, 1)
    grown, thinned = F.max_pool2d(images, 3, 1, 1), -F.max_pool2d(-images, 3, 1, 1)
    return images.lerp(torch.where(amount > 0, grown, thinned), amount.abs())


def turn_hue(images: Tensor, degrees: Tensor) -> Tensor:
    """Rotate colours about the grey axis: 120° turns red into green."""
    angle = degrees.deg2rad().view(-1, 1, 1, 1)
    grey = images.mean(1, keepdim=True)
    across = (images.roll(1, dims=1) - images.roll(-1, dims=1)) / math.sqrt(3)
    return (grey + (images - grey) * angle.cos() + across * angle.sin()).clamp(0, 1)
