"""Attention in plain operators, for runtimes that lack it or give NaN for a fully masked row."""

import torch
from torch import Tensor


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """scaled_dot_product_attention as current torch computes it. It can be both scripted and traced."""
    if enable_gqa:
        key, value = _share_heads(key, query.size(-3)), _share_heads(value, query.size(-3))
    factor = float(query.size(-1)) ** -0.5 if scale is None else scale
    scores = torch.matmul(query * factor, key.transpose(-2, -1))
    if is_causal:
        ahead = torch.arange(key.size(-2)).unsqueeze(0) > torch.arange(query.size(-2)).unsqueeze(1)
        scores = scores.masked_fill(ahead, float("-inf"))
    if attn_mask is None:
        return torch.matmul(scores.softmax(-1), value)
    if attn_mask.dtype == torch.bool:
        bias = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, float("-inf"))
    else:
        bias = attn_mask
    # A row with nothing to attend to answers zero.
    empty = bias.amax(-1, keepdim=True) == float("-inf")
    weights = (scores + bias.masked_fill(empty, 0.0)).softmax(-1)
    return torch.matmul(weights, value).masked_fill(empty, 0.0)


def _share_heads(tensor: Tensor, heads: int) -> Tensor:
    shape = list(tensor.shape)
    shape.insert(len(shape) - 2, heads // tensor.size(-3))
    return tensor.unsqueeze(-3).expand(shape).flatten(-4, -3)
