"""Several functions and their constant data in one object file, for another program's linker."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from netfold.codegen.llvm.objects import Processor, compile_object
from netfold.codegen.llvm.text import FunctionText, address_of, module_source
from netfold.ir import Array


def compile_unit(
    exported: Sequence[FunctionText],
    hidden: Sequence[FunctionText],
    tables: Mapping[str, Sequence[int | str]],
    blocks: Mapping[str, Array],
    processor: Processor,
) -> bytearray:
    """A table holds int64 numbers, and the addresses of the symbols that it names. A block holds bytes.

    Blocks would be slow to pass through LLVM as text. So each is compiled as a mark and zeros, and then written over.
    """
    marks = {name: hashlib.sha256(f"the block {name}".encode()).hexdigest() for name in blocks}
    data = [_table(name, words) for name, words in tables.items()]
    data += [_placeholder(name, marks[name], len(block)) for name, block in blocks.items()]
    code = bytearray(compile_object(module_source(exported, hidden, data), processor))
    starts = {name: code.index(mark.encode()) for name, mark in marks.items()}
    for name, block in blocks.items():
        code[starts[name] : starts[name] + len(block)] = block.data
    return code


def _table(name: str, words: Sequence[int | str]) -> str:
    items = ", ".join(str(address_of(word)) if isinstance(word, str) else f"i64 {word}" for word in words)
    return f"@{name} = internal constant [{len(words)} x i64] [{items}], align 8"


def _placeholder(name: str, mark: str, length: int) -> str:
    """It is declared to be filled from outside, so that LLVM neither reads its zeros nor drops them."""
    head, rest = f"[{len(mark)} x i8]", f"[{length} x i8]"
    contents = f'<{{ {head}, {rest} }}> <{{ {head} c"{mark}", {rest} zeroinitializer }}>'
    return f"@{name} = internal externally_initialized constant {contents}, align 64"
