"""Campaigns, against a made-up kernel whose finds are known, and against a recorded run."""

import json
import lzma
import re
import stat
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from campaigns import CALLS, KEY, Kernel, choose, fuzz, learn, start, status
from harness import DATA, ROOT, Daemon, clean_environment
from test_openapi import OPERATIONS, assert_fields

QUIET = {"program": "sync()", "new": [0], "errno": [0]}


@pytest.fixture
def daemon(tmp_path):
    with start(tmp_path) as running:
        yield running


def favourite(daemon):
    scores = [result["score"] for result in choose(daemon, [f"{c}(0x123456789)" for c in CALLS])]
    return CALLS[scores.index(max(scores))]


def test_all_programs_run_until_it_has_learnt(daemon):
    programs = Kernel().draw(50)
    assert all(result["run"] for result in choose(daemon, programs))
    assert daemon.get("/v1/campaigns/c").status == 404
    learn(daemon, [QUIET])
    assert all(result["run"] for result in choose(daemon, programs))
    assert status(daemon)["lift"] is None


def test_it_runs_what_finds_and_a_random_share_and_measures_the_lift(daemon):
    kernel = Kernel()
    early, late = fuzz(daemon, kernel, 50), fuzz(daemon, kernel, 300)
    fertile = sum(run["program"].startswith("ioctl$A") for run in late) / len(late)
    assert 0.8 < fertile < 0.97 and len(late) < 300 * 20

    reply = daemon.get("/v1/campaigns/c")
    seen = reply.json
    assert seen["executions"] == len(early + late)
    assert seen["finds"] == sum(any(run["new"]) for run in early + late)
    # A fifth of the programs can find anything, so a perfect choice has a lift of 5.
    assert 3.5 < seen["lift"] < 6.5 and 3.5 < seen["history"][-1]["lift"] < 6.5
    assert daemon.metric('campaign_lift{campaign="c"}') == pytest.approx(seen["lift"], rel=1e-3)
    assert daemon.metric('campaign_executions_total{campaign="c"}') == seen["executions"]
    assert daemon.get("/v1/campaigns").json == {"campaigns": [seen]}
    assert_fields(OPERATIONS["GET", "/v1/campaigns/{name}"]["responses"]["200"], [reply])


def test_dearer_draws_are_fewer(daemon):
    kernel, draws = Kernel(), []
    fuzz(daemon, kernel, 30)
    for cost in 0.01, 0.1, 1:
        choose(daemon, kernel.draw(100), cost=cost)
        draws.append(status(daemon)["draws"])
    assert draws[0] > draws[1] > draws[2]


def test_draws_fall_to_one_if_finds_cannot_be_told(daemon):
    kernel = Kernel()
    kernel.run = lambda p: {"program": p, "new": [int(kernel.random.random() < 0.2)], "errno": [0]}
    fuzz(daemon, kernel, 100, cost=0.2)
    assert status(daemon)["draws"] == 1
    assert 0.8 < status(daemon)["lift"] < 1.2
    assert all(result["run"] for result in choose(daemon, kernel.draw(100), cost=0.2))


def test_it_follows_a_changed_kernel(daemon):
    fuzz(daemon, Kernel(), 100)
    assert favourite(daemon) == "ioctl$A"
    fuzz(daemon, Kernel("ioctl$D"), 400)
    assert favourite(daemon) == "ioctl$D"


def test_a_program_that_blocks_costs_more(daemon):
    kernel = Kernel()
    for _ in range(20):
        batch = [
            {"program": p, "new": [i % 2], "errno": [999 if p.startswith("wait") else 22]}
            for i, p in enumerate(kernel.draw(100, ["wait", "hurry"]))
        ]
        learn(daemon, batch)
    waits, hurries = choose(daemon, ["wait(0x123456789)", "hurry(0x123456789)"])
    assert hurries["score"] > 2 * waits["score"]


def test_it_survives_being_killed_and_its_file_does_not_grow(tmp_path):
    file, probes = tmp_path / "state/c.campaign", Kernel().draw(20)
    with start(tmp_path) as daemon:
        learn(daemon, [QUIET])
        size = file.stat().st_size
        fuzz(daemon, Kernel(), 30)
        scores = [result["score"] for result in choose(daemon, probes)]
        before = status(daemon)
        daemon.kill()
    with start(tmp_path) as daemon:
        assert daemon.get("/v1/campaigns").json["campaigns"] == [before]
        assert [result["score"] for result in choose(daemon, probes)] == scores
    assert (file.stat().st_size, stat.S_IMODE(file.stat().st_mode)) == (size, 0o600)


def test_a_file_of_version_1_opens(tmp_path):
    """It learnt 1,034 executions of Kernel("ioctl$C")."""
    (tmp_path / "state").mkdir()
    packed = (DATA / "state/version1.campaign.xz").read_bytes()
    (tmp_path / "state/c.campaign").write_bytes(lzma.decompress(packed))
    with start(tmp_path) as daemon:
        assert status(daemon)["executions"] == 1034
        assert favourite(daemon) == "ioctl$C"


@pytest.mark.parametrize(
    ("offset", "damage", "cause"),
    [
        (0, b"x", "not a campaign"),
        (20, struct.pack("<I", 2), "version 2"),
        (100, struct.pack("<f", float("nan")), "not finite"),
        (1 << 25, b"x", "wrong size"),
    ],
)
def test_a_bad_file_is_named_and_kept_until_it_is_deleted(tmp_path, offset, damage, cause):
    path = tmp_path / "state/c.campaign"
    with start(tmp_path) as daemon:
        learn(daemon, [QUIET])
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(damage)
    damaged = path.read_bytes()
    with start(tmp_path) as daemon:
        assert cause in daemon.log and cause in learn(daemon, [QUIET]).error["message"]
        assert learn(daemon, [QUIET], "other").status == 200
        assert path.read_bytes() == damaged
        assert daemon.request("DELETE", "/v1/campaigns/c", key=KEY).status == 200
        assert learn(daemon, [QUIET]).status == 200


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"program": 1}, '"program" is a string'),
        ({"program": "# no call"}, "call"),
        ({"new": [0, 0]}, '"new" must list'),
        ({"new": [-1]}, '"new" must list'),
        ({"new": [0.5]}, '"new" must list'),
        ({"errno": None}, '"errno" must list'),
        ({"program": "sync()\n" * 4097}, "4096 calls"),
    ],
)
def test_a_bad_execution_fails_its_whole_batch(daemon, change, cause):
    learn(daemon, [QUIET])
    error = learn(daemon, [QUIET, QUIET | change]).error
    assert cause in error["message"] and "executions[1]" in error["message"]
    assert error["param"] == "executions"
    assert status(daemon)["executions"] == 1


def test_a_program_as_people_save_it_is_the_same_program(daemon):
    fuzz(daemon, Kernel(), 10)
    clean = "r0 = ioctl$A(0x1)\nioctl$B(r0)\n"
    saved = "\ufeff# a comment\r\n\r\n" + clean.replace("\n", "\r\n")
    plain = daemon.post("/v1/campaigns/c/choose", clean).json["results"]
    assert len({result["score"] for result in choose(daemon, [clean, saved]) + plain}) == 1


def test_the_limits_on_campaigns_and_requests(daemon):
    assert "name is up to" in learn(daemon, [QUIET], ".hidden").error["message"]
    assert daemon.post("/v1/campaigns/c/choose", {"programs": ["a()\n" * 4000] * 17}).status == 413
    assert [learn(daemon, [QUIET], f"c{i}").status for i in range(17)] == [200] * 16 + [400]
    assert daemon.request("DELETE", "/v1/campaigns/c0", key=KEY).json["deleted"]
    assert daemon.request("DELETE", "/v1/campaigns/c0", key=KEY).status == 404
    assert learn(daemon, [QUIET], "c16").status == 200


def test_it_needs_a_state_folder():
    with Daemon() as daemon:
        assert "--state-dir" in daemon.post("/v1/campaigns/c/choose", "sync()").error["message"]
        assert daemon.get("/v1/campaigns").json == {"campaigns": []}


@pytest.mark.threads
def test_several_fuzzers_share_a_campaign(daemon):
    def work(_):
        daemon.get("/metrics")
        return fuzz(daemon, Kernel(), 5)

    with ThreadPoolExecutor(4) as pool:
        executions = sum(map(len, pool.map(work, range(8))))
    assert status(daemon)["executions"] == executions


def test_it_beats_the_number_of_calls_on_a_recorded_run():
    path = DATA / "novelty/executions.jsonl.xz"
    command = [ROOT / "bench/novelty", path, "--last=2000"]
    report = subprocess.check_output(command, env=clean_environment(), text=True)
    with lzma.open(path) as file:
        last = [json.loads(line)["new"] for line in file][-2000:]
    longest = sorted(last, key=len)[-200:]
    by_length = 10 * sum(map(any, longest)) / sum(map(any, last))
    lift, length = map(float, re.search(r"lift of (\S+), with (\S+)", report).groups())
    assert lift > 1.5 * by_length and length < 1.3
