"""A's block scales, as the kernels that load them by TMA take them."""

import torch


def scales_by_step(scale: torch.Tensor, pitch: int) -> torch.Tensor:
    """[..., rows, K blocks] as [..., K blocks, pitch]. The quantiser writes them so, and gets a view."""
    rows, blocks = scale.shape[-2:]
    if scale.stride() == (1, pitch) and scale.untyped_storage().nbytes() == 4 * blocks * pitch:
        return scale.as_strided([blocks, pitch], [pitch, 1])
    padded = torch.nn.functional.pad(scale.mT, (0, pitch - rows)) if pitch > rows else scale.mT
    return padded.flatten().view(padded.shape)
