"""What some layers compute, in plain NumPy and channels-first."""

import numpy as np

from tests.cases.building import f32, rand


def pad_hw(x, top, left, bottom, right, **how):
    return np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], **how)


def conv(x, w, pads=(0, 0, 0, 0), stride=1):
    windows = np.lib.stride_tricks.sliding_window_view(pad_hw(x, *pads), w.shape[2:], axis=(2, 3))
    return f32(np.einsum("nchwij,ocij->nohw", windows[:, :, ::stride, ::stride].astype(np.float64), w))


def deconv(x, w, stride=1, groups=1):
    """Transposed convolution before any padding is cropped away."""
    n, c_in, height, width = x.shape
    _, per_group, kh, kw = w.shape
    y = np.zeros((n, per_group * groups, (height - 1) * stride + kh, (width - 1) * stride + kw))
    for b, c, i, j in np.ndindex(*x.shape):
        first = c // (c_in // groups) * per_group
        top, left = i * stride, j * stride
        y[b, first : first + per_group, top : top + kh, left : left + kw] += x[b, c, i, j] * w[c]
    return f32(y)


def pool(x, reduce, kernel, stride, size):
    """size x size windows, cut off at the edge of x. Pad x with NaN for cells that must not count."""
    y = np.empty((*x.shape[:2], size, size), np.float32)
    for i, j in np.ndindex(size, size):
        top, left = i * stride, j * stride
        y[:, :, i, j] = reduce(x[:, :, top : top + kernel, left : left + kernel], axis=(2, 3))
    return y


def bn_params(seed, channels, tag=""):
    gain, shift, mean, spread = rand(seed, 4, channels)
    return {"g" + tag: gain, "b" + tag: shift, "m" + tag: mean, "v" + tag: spread * spread + f32(0.5)}


def batch_norm(x, params):
    gain, shift, mean, var = (p[:, None, None] for p in params.values())
    return f32((x - mean) / np.sqrt(var + 1e-5) * gain + shift)


def softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def normalise(x, keepdims=True):
    centred = x - x.mean(-1, keepdims=keepdims)
    return f32(centred / np.sqrt((centred**2).mean(-1, keepdims=keepdims) + 1e-5))


def sample_row(x, positions):
    """Linear interpolation of a 1x1x1xW tensor, clamped at both ends."""
    return f32(np.interp(positions, np.arange(x.size), x.ravel())).reshape(1, 1, 1, -1)
