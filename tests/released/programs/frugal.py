import nearmem

mine = {"device.measured_step_us": 300, "host.price_usd": 4000, "pcie.lanes": 8}
for preset, policy in [("rtx3090", "frugal"), ("rtx4090", "frugal"), ("a30", "p2p")]:
    for devices in (2, 8):
        machine = nearmem.load_machine(preset, mine)
        (run,) = nearmem.train_embeddings(
            "zipf:alpha=0.9,rows=1e7", "lookup", policy, devices,
            steps=10, machine=machine, engine="model",
        )  # fmt: skip
        print(preset, devices, round(run.metrics["samples_per_s_per_dollar"]), run.bottleneck)
