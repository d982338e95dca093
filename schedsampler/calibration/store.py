"""A calibration, and its file: safetensors, with a JSON header in the metadata."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from schedsampler.calibration.step import Table
from schedsampler.files import digest, write_bytes

FORMAT = 3
FILE = "calibration.safetensors"

_TENSORS = ("grid", "told", "weights", "offsets")


@dataclass(frozen=True)
class Check:
    """The self-check at one step count, on `images` seeds that nothing was fitted on. `kept` says what was chosen."""

    measure: str
    images: int
    calibrated: float
    uncalibrated: float
    kept: bool

    def __str__(self) -> str:
        verdict = "" if self.kept else "; the uncalibrated solver stays"
        return (
            f"{self.measure} on {self.images} fresh seeds is {self.calibrated:.3g} calibrated "
            f"and {self.uncalibrated:.3g} uncalibrated{verdict}"
        )


@dataclass
class Calibration:
    """Tables by step count, for samples of `shape` from a model with this `signature`.

    `version` is the format that it was made for, which decides the gates that its weights belong to.
    """

    signature: dict[str, Any]
    shape: tuple[int, ...]
    colours: Tensor
    tables: dict[int, Table] = field(default_factory=dict)
    checks: dict[int, Check] = field(default_factory=dict)
    version: int = FORMAT

    def _parts(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        checks = {str(steps): asdict(check) for steps, check in self.checks.items()}
        header: dict[str, Any] = {"signature": self.signature, "shape": self.shape, "checks": checks}
        if transposed := {str(k): table.transposed for k, table in self.tables.items() if table.transposed}:
            header["transposed"] = transposed
        tensors = {f"{k}.{name}": getattr(table, name) for k, table in self.tables.items() for name in _TENSORS}
        return header, {
            name: value.contiguous().clone() for name, value in {"colours": self.colours, **tensors}.items()
        }

    def checksum(self) -> str:
        return _checksum(*self._parts())

    def save(self, path: Path) -> None:
        header, tensors = self._parts()
        metadata = {"format_version": str(self.version), "header": json.dumps(header), "checksum": self.checksum()}
        write_bytes(path, save(tensors, metadata))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118  not a dict
            version = int(metadata["format_version"])
            if version <= FORMAT:
                header = json.loads(metadata["header"])
                if version < 1 or _checksum(header, tensors) != metadata["checksum"]:
                    raise ValueError("its checksum does not match")
        except (SafetensorError, KeyError, ValueError) as error:
            raise ValueError(f"The calibration {path} is damaged ({error}). Calibrate again.") from error
        if version > FORMAT:
            raise ValueError(f"The calibration {path} has format {version}; upgrade schedsampler to read it.")
        counts = [int(name.partition(".")[0]) for name in tensors if name.endswith(".grid")]
        tables = {k: Table(**{name: tensors[f"{k}.{name}"] for name in _TENSORS}) for k in sorted(counts)}
        for steps, calls in header.get("transposed", {}).items():
            tables[int(steps)].transposed = tuple(calls)
        checks = {int(steps): Check(**check) for steps, check in header["checks"].items()}
        return cls(header["signature"], tuple(header["shape"]), tensors["colours"], tables, checks, version)


def _checksum(header: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    named = sorted(tensors.items())
    return digest(header, *(part for name, value in named for part in ([name, list(value.shape)], value.numpy())))
