"""The samples of a linear job, and what judges its models."""

from dataclasses import dataclass, replace
from typing import Any

from nearmem.host_driver import progress
from nearmem.host_driver.data.types import Labelled
from nearmem.host_driver.linear.job import Samples, require_features
from nearmem.host_driver.linear.settings import Settings
from nearmem.host_driver.linear.synthetic import Synthetic, parse_synthetic
from nearmem.models.errors import InputError
from nearmem.sims.experiments.linear.quality import Judge, split
from nearmem.sims.setup import Setup


@dataclass(frozen=True)
class Data:
    samples: Samples
    judge: Judge | None
    """It is None if only time matters."""
    description: str
    source: Any
    """What tells this data from any other."""

    @classmethod
    def of(
        cls, train: Labelled | str, test: Labelled | None, settings: Settings, setup: Setup
    ) -> "Data":
        config, share = setup.machine.dpu, settings.validation or 0
        if share and test:
            raise InputError("--validation measures quality in place of --test; leave one out")
        if isinstance(train, str):
            shape: Synthetic = parse_synthetic(train, settings.dpus, setup.seed)
            require_features(shape.features, config)
            progress.note(shape.description)
            if setup.timing_only:
                shape = replace(shape, samples=shape.samples - round(share * shape.samples))
                samples = Samples.standing_for(shape, settings, config)
                return cls(samples, None, shape.description, shape)
            train, drawn = shape.train_and_test()
            test = test or drawn
        if share:
            train, test = split(train, share, setup.seed)
        samples, judge = Samples.of(train, settings, config), None
        if not setup.timing_only:
            judge = Judge(train, test, samples.scaling, settings.loss, bool(share))
        return cls(samples, judge, train.description, (train, test))
