"""The only package that knows LLVM: its assembly language, its compiler and its linker."""
