"""The dataset that a job is given, and the other splits of its source."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from rotbench.datasets import Dataset, load_dataset, split_names
from rotbench.datasets.load import TESTING_SPLITS
from rotbench.errors import RotbenchError
from rotbench.settings import SourceSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    dataset: Dataset
    root: Path
    settings: SourceSettings

    @classmethod
    def open(
        cls, source: Any, settings: SourceSettings, prefer: tuple[str, ...] = TESTING_SPLITS
    ) -> Self:
        """From a path, or from a `Dataset` that is already loaded."""
        if isinstance(source, Dataset):
            settings.refuse(("split", "images"), "the dataset is already loaded")
            dataset, root = replace(source, samples=source.samples[: settings.limit]), source.source
        elif isinstance(source, str | os.PathLike):
            root = Path(source)
            dataset = load_dataset(
                root, settings.split, images=settings.images, limit=settings.limit, prefer=prefer
            )
        else:
            raise RotbenchError(f"source: expected a path or a Dataset, got {source!r:.60}")
        log.info(dataset.summary())
        return cls(dataset, root, settings)

    @property
    def is_split_named(self) -> bool:
        return self.settings.split is not None

    @property
    def is_only_split(self) -> bool:
        """Whether `eval` would score these same images, and the user has not asked for them all."""
        return not (self.is_split_named or self.other_split(TESTING_SPLITS)) and not (
            self.dataset.split == "train" and self.root == self.dataset.source
        )

    def other_split(self, wanted: tuple[str, ...]) -> str | None:
        """The first of these splits that the source has, apart from the one that was read."""
        if not self.root.exists():
            return None
        names = split_names(self.root, self.settings.images)
        return next((n for n in wanted if n in names and n != self.dataset.split), None)

    def load(self, split: str) -> Dataset:
        settings = self.settings
        dataset = load_dataset(self.root, split, images=settings.images, limit=settings.limit)
        log.info(dataset.summary())
        return dataset
