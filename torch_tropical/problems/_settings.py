"""The keywords that a Problem's methods share."""

from dataclasses import dataclass
from typing import Any

import torch

from torch_tropical._arguments import check_choice, check_device, check_flag
from torch_tropical.network._plan_record import as_seconds

Device = torch.device | str | None
METHODS = "auto", "contract", "bound"
DEFAULT_SECONDS = 60


@dataclass(frozen=True)
class Settings:
    device: Device = None
    memory_limit: int | None = None
    max_terms: float | None = None
    seed: int = 0
    optimize: Any = "auto"
    group: Any = None
    progress: bool = False
    method: str = "auto"
    time_limit: float | None = None

    def __post_init__(self) -> None:
        """Before planning, which may take long."""
        check_device(self.device)
        check_flag("progress", self.progress)
        check_choice("method", self.method, METHODS)
        if self.method == "bound" and (keyword := self.of_contraction):
            raise ValueError(f"{keyword} is for contraction, so the bound cannot take it")
        if as_seconds(self.time_limit) is not None and not self.may_search:
            keyword = self.of_contraction or "method='contract'"
            raise ValueError(f"time_limit is for the bound, but {keyword} rules that out")

    @staticmethod
    def for_sums(task: str, keywords: dict[str, Any]) -> "Settings":
        settings = Settings(**keywords)
        if settings.method == "bound" or settings.time_limit is not None:
            keyword = "method='bound'" if settings.method == "bound" else "time_limit"
            raise ValueError(f"{task} sums over all assignments, so it cannot take {keyword}")
        return settings

    @property
    def may_search(self) -> bool:
        return self.method != "contract" and not self.of_contraction

    @property
    def of_contraction(self) -> str | None:
        """A keyword that was given, and only means something to a contraction."""
        if self.max_terms is not None:
            return "max_terms"
        if self.group is not None:
            return "group"
        return None if isinstance(self.optimize, str) and self.optimize == "auto" else "optimize"

    @property
    def seconds(self) -> float:
        seconds = as_seconds(self.time_limit)
        return DEFAULT_SECONDS if seconds is None else seconds

    @property
    def running(self) -> dict[str, Any]:
        return {"group": self.group, "progress": self.progress}
