"""What code generation needs to know of a GPU, and which ones it serves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from netfold.errors import UnsupportedError

_OLDEST_NVIDIA = 80
_AMD_FAMILIES = ("gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")
_AMD_SHARED_BYTES = 1 << 16


@dataclass(frozen=True)
class Hardware:
    """`units` counts multiprocessors. Tiles are `stretch` times as large where a program, not an element, is dear."""

    backend: Literal["cuda", "hip"]
    architecture: int | str
    units: int
    shared_bytes: int
    stretch: int = 1

    @staticmethod
    def of(properties: Any, is_amd: bool) -> Hardware:
        """From `torch.cuda.get_device_properties`."""
        units = properties.multi_processor_count
        if is_amd:
            architecture = properties.gcnArchName.split(":")[0]
            if not architecture.startswith(_AMD_FAMILIES):
                raise UnsupportedError(
                    f"the gpu target cannot use {properties.name}: {architecture} lacks the matrix units that it needs;"
                    " it takes CDNA 2 (gfx90a), RDNA 3 (gfx1100) and later"
                )
            return Hardware("hip", architecture, units, _AMD_SHARED_BYTES)
        capability = 10 * properties.major + properties.minor
        if capability < _OLDEST_NVIDIA:
            raise UnsupportedError(
                f"the gpu target cannot use {properties.name}: its compute capability is"
                f" {properties.major}.{properties.minor}, and Triton needs 8.0 or later"
            )
        return Hardware("cuda", capability, units, properties.shared_memory_per_block_optin)

    @property
    def warp_size(self) -> int:
        return 64 if str(self.architecture).startswith("gfx9") else 32

    @property
    def most_stages(self) -> int:
        return 2 if self.backend == "hip" else 5

    def most_programs(self, warps: int) -> int:
        """AMD counts a grid in threads."""
        return (2**32 - 1) // (warps * self.warp_size) if self.backend == "hip" else 2**31 - 1
