"""The demo in RTL is run by CI, from the wheel."""


def test_the_demo_fits_a_screen_and_sets_each_job_beside_its_baseline(cli, tmp_path):
    outcome = cli("demo", "--engine", "model", "--out", tmp_path)
    lines = outcome.out.splitlines()
    assert outcome.status == 0
    assert len(lines) <= 32 and max(map(len, lines)) <= 100
    for word in (
        "cpu:",
        "admm:",
        "host:",
        "near-memory:",
        "bounce:",
        "frugal+pool:",
        "generated",
    ):
        assert word in outcome.out
    assert "the model, not from RTL" in outcome.out and " yes" not in outcome.out
    assert (tmp_path / "report.html").exists()
