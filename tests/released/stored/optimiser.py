"""An optimiser of your own: several local steps for each exchange, and momentum on the host.

nearmem linear dense:samples=4096 --algo ma-sgd,examples/own_optimiser.py
"""

import nearmem


class LocalMomentum(nearmem.LinearAlgorithm):
    name = "local-momentum"

    def start(self, workers):
        return {"weights": workers.zeros(), "velocity": workers.zeros()}

    def epoch(self, workers, state, plan, rate):
        w, v = state["weights"], state["velocity"]
        for done in range(0, plan.batches, 8):
            steps = min(8, plan.batches - done)
            models = workers.descend(w, rate / 4, steps)
            v = 0.5 * v + models.mean(axis=0) - w
            w = plan.regularise(w + v, steps * rate / 4)
        return {"weights": w, "velocity": v}
