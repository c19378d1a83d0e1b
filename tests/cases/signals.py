"""Fourier transforms, windows and mel filters. ONNX Runtime is precise only for lengths that are powers of two."""

import numpy as np

from tests.cases.building import Stored, f32, rand, single

REAL, COMPLEX = rand(0, 3, 10, 7, 1), rand(1, 3, 10, 7, 2)


def number(value):
    return Stored(np.array(value, np.int64))


def parts(spectrum):
    return f32(np.stack([spectrum.real, spectrum.imag], -1))


def cases():
    yield "DFT-opset17", single("DFT", COMPLEX, opset=17, expected=parts(np.fft.fft(COMPLEX @ [1, 1j], axis=1)))
    yield "DFT-real", single("DFT", REAL, number(8), onesided=1, stretch=(1, 2))
    yield "DFT-inverse", single("DFT", COMPLEX, None, number(1), inverse=1)
    for length in (1, 5, 12):
        expected = parts(np.fft.fft(REAL[..., 0], length, 1))
        yield f"DFT-length-{length}", single("DFT", REAL, number(length), number(-3), expected=expected)
    for length in (None, 9):
        signal = f32(np.fft.irfft(COMPLEX @ [1, 1j], length, 2))[..., None]
        case = single("DFT", COMPLEX, length and number(length), inverse=1, onesided=1, expected=signal)
        yield f"DFT-to-real-{length}", case
    yield "STFT-window", single("STFT", rand(2, 2, 41, 1), number(3), Stored(rand(3, 16)), stretch=(0, 1))
    yield "STFT-one-frame", single("STFT", rand(2, 2, 8, 1), number(5), None, number(8))
    signal, window = rand(4, 3, 20, 2), rand(5, 7)
    frames = np.lib.stride_tricks.sliding_window_view(signal @ [1, 1j], 7, 1)[:, ::4]
    expected = parts(np.fft.fft(frames * window))
    yield "STFT-complex", single("STFT", signal, number(4), window, number(7), onesided=0, expected=expected)
    for kind in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        yield kind, single(kind, number(9))
        yield f"{kind}-symmetric", single(kind, number(12), periodic=0, output_datatype=11)
    for bands, length, rate in ((8, 16, 8192), (40, 400, 16000)):
        sizes = number(bands), number(length), number(rate)
        yield f"MelWeightMatrix-{bands}", single("MelWeightMatrix", *sizes, f32(20), f32(3800))
