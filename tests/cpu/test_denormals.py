"""`fast_math` flushes denormals during a run, on every thread, and at no other time."""

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import netfold as nf
from netfold.codegen.llvm.objects import Processor, compile_assembly
from netfold.codegen.machine import Machine
from netfold.targets.cpu.scheduler import scheduler_functions
from tests.api import models

PRODUCT = models.parse("(float[n] a, float[n] b) => (float[n] y) { y = Mul(a, b) }")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("operands", [(1e-20, 1e-20), (1e-40, 1e20)], ids=["result", "operand"])
def test_only_a_fast_run_flushes(threads, operands):
    fast, exact = (nf.compile(PRODUCT, threads=threads, fast_math=choice) for choice in (True, False))
    a, b = (np.full(1 << 21, operand, np.float32) for operand in operands)
    expected = (a * b).view(np.int32)
    assert expected.all()
    for _ in range(3):
        assert not fast(a, b).view(np.int32).any()
        assert (a[0] * b[0]).view(np.int32) == expected[0]
        assert (exact(a, b).view(np.int32) == expected).all()


def test_the_mode_is_restored_after_a_fault():
    program = nf.compile(models.parse("(float[n] x, int64[m] i) => (float[m] y) { y = Gather(x, i) }"))
    with pytest.raises(nf.InputError):
        program([1.0], [5])
    assert (np.float32(1e-20) * np.float32(1e-20)).view(np.int32) != 0


@pytest.mark.parametrize("wide", ["float", "double"])
@pytest.mark.parametrize(("half", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)])
def test_denormal_halves_convert_exactly(half, dtype, wide):
    def cast(source, target):
        code = TensorProto.DataType.Value(target.upper())
        return nf.compile(models.parse(f"({source}[n] x) => ({target}[n] y) {{ y = Cast<to={code}>(x) }}"))

    bits = np.concatenate([np.arange(2048), np.arange(2048) + 0x8000]).astype(np.uint16)
    widened = cast(half, wide)(bits.view(dtype))
    np.testing.assert_array_equal(widened, bits.view(dtype).astype(widened.dtype))
    np.testing.assert_array_equal(cast(wide, half)(widened).view(np.uint16), bits)


def test_the_scheduler_sets_the_mode_on_aarch64():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = Machine("neon", Processor("aarch64-unknown-linux-gnu", "generic", ""), 16, 32, True, 1 << 19)
    worker, _, run = (compile_assembly(f.text.source(), machine.processor) for f in scheduler_functions(machine))
    assert "msr\tFPCR" in worker
    assert run.count("msr\tFPCR") >= 2
