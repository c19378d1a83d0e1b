"""The kernel language, its vector maths and its 16-bit conversions, compiled and run."""

import math

import ml_dtypes
import numpy as np
import pytest

from netfold import settings
from netfold.codegen import halves, maths
from netfold.codegen.function import Function, Odometer
from netfold.codegen.llvm.objects import Library, compile_assembly, compile_object
from netfold.codegen.machine import current_machine, runnable_instruction_sets
from netfold.codegen.memory import Pointer
from netfold.codegen.numbers import multiply_add
from netfold.errors import CompileError, OptionError
from netfold.ir.dtypes import FLOAT32, INT64
from netfold.targets.cpu.threads import native_function


def call(function, *arguments):
    library = Library({"f": compile_object(function.text.source(), function.machine.processor)})
    return native_function(library.addresses["f"], len(arguments))(*arguments)


def mapping(emit, source, target):
    f = Function("f", 3, current_machine())
    for position, lanes in f.vectors(0, f.parameters[2], f.machine.lanes(FLOAT32)):
        x = (Pointer.at(f.parameters[0], source) + position).load(lanes)
        (Pointer.at(f.parameters[1], target) + position).store(emit(x), lanes)
    return f


def mapped(emit, x, dtype):
    result = np.full(len(x) + 1, 77, dtype)
    call(mapping(emit, x.dtype, result.dtype), x.ctypes.data, result.ctypes.data, len(x))
    assert result[-1] == 77
    return result[:-1]


EXACT = {
    "exp": (np.exp, 2e-7),
    "log": (np.log, 3e-7),
    "tanh": (np.tanh, 3e-7),
    "erf": (np.vectorize(math.erf), 3e-7),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 3e-7),
    "gelu": (lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2, 4e-7),
}


@pytest.mark.parametrize("name", EXACT)
def test_polynomials_keep_their_stated_error(name, instruction_set):
    sizes = np.concatenate([np.linspace(0, 7, 50_001), np.linspace(7, 87, 20_001), np.geomspace(1e-36, 3e38, 5001)])
    x = np.concatenate([sizes, -sizes, [88.72, np.inf, -np.inf, np.nan]]).astype(np.float32)
    exact, bound = EXACT[name]
    with np.errstate(all="ignore"):
        wanted = exact(x.astype(np.float64))
        finite = np.isfinite(wanted.astype(np.float32))
        actual = mapped(getattr(maths, name), x, np.float32)
        np.testing.assert_array_equal(actual[~finite], wanted.astype(np.float32)[~finite])
    allowed = bound * np.abs(x if name == "gelu" else wanted)[finite] + np.finfo(np.float32).tiny
    assert (np.abs(actual[finite] - wanted[finite]) <= allowed).all()


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)], ids=str)
def test_every_16_bit_float_widens_and_every_tie_narrows_as_numpy_does(dtype, instruction_set):
    bits = np.arange(65536, dtype=np.uint16)
    with np.errstate(all="ignore"):
        wide = bits.view(dtype).astype(np.float32)
        np.testing.assert_array_equal(mapped(lambda x: halves.widen(x, dtype), bits, np.float32), wide)
        ties = wide[:-1] / 2 + wide[1:] / 2
        x = np.concatenate(
            [wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), np.float32([65520, 1e9])]
        )
        narrowed = mapped(lambda number: halves.narrow(number, dtype), x, np.uint16)
        np.testing.assert_array_equal(narrowed.view(dtype).astype(np.float32), x.astype(dtype).astype(np.float32))


def test_an_odometer_counts_like_unravel_index():
    f, shape, result = Function("f", 2, current_machine()), (3, 1, 4, 5), np.zeros((40, 4), np.int64)
    odometer = Odometer(f, [3, 1, f.parameters[1], 5], 17)
    with f.loop(0, len(result)) as step:
        for axis, coordinate in enumerate(odometer.coordinates()):
            (Pointer.at(f.parameters[0], INT64) + (step * 4 + axis)).store(coordinate)
        odometer.advance()
    call(f, result.ctypes.data, 4)
    np.testing.assert_array_equal(result.T, np.unravel_index(np.arange(17, 57), shape))


def test_a_call_outside_the_list_is_refused_before_it_is_loaded():
    f = Function("f", 0, current_machine())
    f.call("no_such_function")
    with pytest.raises(CompileError, match="no_such_function"):
        call(f)


def test_the_setting_limits_the_registers_that_code_uses(instruction_set):
    f = mapping(lambda x: multiply_add(x, x, x), FLOAT32, FLOAT32)
    assembly = compile_assembly(f.text.source(), f.machine.processor)
    widest = next((name for name in ("zmm", "ymm", "xmm") if name in assembly), None)
    assert widest == {"avx512": "zmm", "avx2": "ymm", "sse4": "xmm", "neon": None}[instruction_set]


def test_an_instruction_set_that_the_machine_lacks_is_refused(monkeypatch):
    monkeypatch.setenv(settings.INSTRUCTION_SET.variable, "mmx")
    with pytest.raises(OptionError, match=f"NETFOLD_ISA is 'mmx'.*{runnable_instruction_sets()[0]}"):
        current_machine()
