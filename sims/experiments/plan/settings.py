"""What is asked of `nearmem plan`, and how much of the trace it simulates."""

from dataclasses import dataclass, replace

from nearmem.models.settings import SWITCH, Checked, built, like, setting, whole
from nearmem.sims.experiments.optimizers import OptimizerChoice
from nearmem.sims.experiments.pool.settings import BATCH, PoolJob
from nearmem.sims.experiments.pool.workload import Workload
from nearmem.sims.system.memory.warm import fit_the_cache

# These efforts, which are counted like `Setup.trial_effort`, keep a plan within two minutes.
_RUN_EFFORT = 2 << 20
_USUAL_BATCH_EFFORT, _MOST_BATCH_EFFORT = 1 << 19, 6 << 20
_USUAL_STEP = 4096  # samples
_USUAL_BATCHES = 4


@dataclass(frozen=True, kw_only=True)
class PlanJob(Checked):
    train: bool = setting(False, SWITCH, "plan for training rather than serving, with GPUs too")
    dim: int | None = like(PoolJob, "dim")
    batch: int | None = setting(
        None,
        whole("B"),
        "samples that go together, over all GPUs",
        f"a recorded model's; else {BATCH}, or in training up to {_USUAL_STEP:,}",
    )
    optimizer: OptimizerChoice = like(PoolJob, "optimizer")
    row_format: str = like(PoolJob, "row_format")
    samples: int | None = setting(
        None, whole("N"), "time the first N samples", "as many as two minutes allow"
    )

    def sized(self, workload: Workload, cache_mb: float) -> tuple[PoolJob, list[str]]:
        """The job that every option runs, and sentences on what it leaves out."""
        job, trace = built(PoolJob, self), workload.whole
        length = min(len(trace), self.samples or len(trace))
        effort = workload.sample_effort(job)
        batch, remarks = self._batch(trace.batch, max(length, 1), effort)
        job = replace(job, batch=batch)
        least = min(max(_RUN_EFFORT // (batch * effort), 1), _USUAL_BATCHES)
        samples = self.samples or batch * int(max(workload.batches_within(job, _RUN_EFFORT), least))
        samples = min(samples, length // batch * batch if self.train else length)
        if not workload.generator and fit_the_cache(job.shapes(trace), cache_mb):
            job = replace(job, samples=len(trace))  # so that even a short trace finds them there
            remarks.append(
                "The tables fit the host's cache, so they are taken to lie there. If this trace is "
                "a sample of your data, your real tables may be larger and favour another option."
            )
        if samples >= len(trace):
            return job, remarks
        remarks.append(
            f"The first {samples:,} of the trace's {len(trace):,} samples are timed, and the "
            "others warm the CPU's cache. Give --samples to time more."
        )
        return replace(job, samples=samples), remarks

    def _batch(self, recorded: int | None, length: int, effort: float) -> tuple[int, list[str]]:
        """`effort` is that of one sample."""
        if asked := self.batch or recorded:
            batch = asked = min(asked, length)
            while not self.samples and batch > 1 and batch * effort > _MOST_BATCH_EFFORT:
                batch //= 2
            smaller = (
                f"A batch of {asked:,} would take long to simulate, so the batches have {batch:,} "
                f"samples. --samples {asked} keeps their size."
            )
            return batch, [smaller] * (batch < asked)
        batch = _USUAL_STEP if self.train else BATCH
        while batch > BATCH and (
            batch * effort > _USUAL_BATCH_EFFORT or batch * _USUAL_BATCHES > length
        ):
            batch //= 2
        while batch > 1 and batch * effort > _RUN_EFFORT / 2:
            batch //= 2
        shared = (
            f"The GPUs share batches of {min(batch, length):,}. Give your own size with --batch, "
            "since larger batches favour them."
        )
        return min(batch, length), [shared] * self.train
