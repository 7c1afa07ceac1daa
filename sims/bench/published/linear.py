"""PIM-Opt's figures, recomputed at the paper's sizes by the timing-only model."""

from collections.abc import Iterator

from nearmem.host_driver.linear.settings import Settings
from nearmem.models.machine import Machine
from nearmem.sims.bench.published.figure import Figure
from nearmem.sims.experiments.linear.run import train_linear
from nearmem.sims.experiments.linear.summary import ROOFLINE
from nearmem.sims.result import Result
from nearmem.sims.setup import Setup

_SOURCE = "Rhyner et al., PIM-Opt (arXiv 2404.07164), on 256 to 2,048 UPMEM DPUs"
# With the bias, these have the paper's 1,001,472 and 4,096 weights.
_CRITEO = "sparse:per_dpu=196608,features=1001471,nonzeros=39"
_YFCC = "dense:per_dpu=3328,features=4095"
_FIXED_YFCC = "dense:samples=851968,features=4095"
_PEAK = (
    "The paper compares with a measured program. We compare with a roofline at peak rates, which "
    "pays nothing to synchronise."
)
_UNSTATED = "The published figure names no algorithm, and we use ADMM."


def figures(machine: Machine) -> Iterator[Figure]:
    setup = Setup(machine=machine, engine="model", timing_only=True)

    def epoch(data: str, algorithm: str, loss: str, batch: int, dpus: int = 2048) -> Result:
        settings = Settings(loss=loss, dpus=dpus, epochs=1, batch=batch)
        return train_linear(data, None, algorithm, settings, setup)

    criteo = epoch(_CRITEO, "admm", "lr", 2048)
    least = _bytes(criteo)
    yield Figure(_SOURCE, "Criteo: ADMM's bytes in an epoch", 24.6, least / 1e9, "GB")
    for name, batch, theirs in (("ma-sgd", 2048, 64), ("ga-sgd", 262_144 // 2048, 1536)):
        ours = _bytes(epoch(_CRITEO, name, "lr", batch)) / least
        yield Figure(_SOURCE, f"Criteo: {name.upper()}'s bytes over ADMM's", theirs, ours, "×")

    few, many = (epoch(_FIXED_YFCC, "admm", "svm", 8, dpus) for dpus in (256, 2048))
    what = "YFCC: speed on 2,048 DPUs over 256"
    why = (
        f"{_UNSTATED} Our kernel takes 16-bit features and is quicker, so the transfers, which "
        "grow with the number of DPUs, weigh more."
    )
    yield Figure(_SOURCE, what, 7.43, _time_s(few) / _time_s(many), "×", why=why)
    for dpus, theirs_percent in ((256, 95.46), (2048, 92.17)):
        why = "This needs the YFCC100M-HNfc6 data. Generated samples give only time and bytes."
        yield Figure(
            _SOURCE, f"YFCC: accuracy on {dpus:,} DPUs", theirs_percent, None, "%", why=why
        )

    yfcc = epoch(_YFCC, "ga-sgd", "svm", 4096 // 2048)
    for row, speed in zip(yfcc.tables[ROOFLINE][:2], (1.94, 3.19), strict=True):
        what = f"YFCC, SVM, GA-SGD: speed over {row['hardware']}"
        yield Figure(_SOURCE, what, speed, row["estimate_s"] / _time_s(yfcc), "×", why=_PEAK)
    cpu = criteo.tables[ROOFLINE][0]
    what, slower = f"Criteo: time over {cpu['hardware']}", _time_s(criteo) / cpu["estimate_s"]
    yield Figure(_SOURCE, what, 2.43, slower, "×", why=f"{_UNSTATED} {_PEAK}")

    why = "This is measured on the paper's CPU baseline, whose synchronisation we do not model."
    yield Figure(_SOURCE, "LR on the CPU: ADMM's speed over MA-SGD's", 39.79, None, "×", why=why)


def _bytes(result: Result) -> int:
    return result.runs[0].link_bytes or 0


def _time_s(result: Result) -> float:
    return result.runs[0].time_s or 0.0
