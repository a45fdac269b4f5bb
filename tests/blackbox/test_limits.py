"""Each limit of the real daemon: its refusal, what that costs, and the way back to normal."""

import contextlib
import json

import pytest
from gate import GatedDaemon
from harness import CLASSIFIERS, PATIENCE, Daemon, distinct_programs, frozen, receive, wait_until
from numpy.testing import assert_allclose
from pressure import (
    ADMIN_KEY,
    MIB,
    PROGRAM,
    Growth,
    admin_flags,
    begin,
    connect,
    descriptors,
    is_answered,
    long_programs,
    wait_until_idle,
)

LEFT = 'requests_total{method="POST",route="/v1/embed",status="499"}'


@pytest.fixture
def fresh():
    with Daemon() as daemon:
        yield daemon


@pytest.fixture
def serial():
    """One batch at a time, when the test allows it, with no cache."""
    with GatedDaemon("--threads", 1, "--cache-mb", 0) as daemon:
        yield daemon


def assert_refused(reply, status, *words):
    assert reply.status == status, reply.body[:500]
    assert all(str(word) in reply.error["message"] for word in words), reply.error
    assert ("Retry-After" in reply.headers) == (status == 429)


def embed(daemon, programs=PROGRAM, **fields):
    return daemon.post("/v1/embed", {"programs": programs, **fields})


def test_a_declared_body_is_refused_before_it_is_sent(fresh):
    client = begin(fresh, "POST /v1/embed", f"Content-Length: {16 * MIB + 1}")
    assert_refused(receive(client), 413, 16 * MIB)
    assert fresh.post("/v1/embed", PROGRAM.ljust(16 * MIB)).status == 200


def test_a_chunked_body_is_not_kept_past_the_limit(fresh):
    growth = Growth(fresh)
    client = begin(fresh, "POST /v1/embed", "Transfer-Encoding: chunked")
    for _ in range(160):
        client.sendall(b"%x\r\n%s\r\n" % (MIB, bytes(MIB)))
    assert_refused(receive(client), 413, 16 * MIB)
    assert growth.peak < 40 * MIB


def test_an_upload_has_a_limit_of_its_own(tmp_path):
    file = (CLASSIFIERS / "stage1.safetensors").read_bytes()
    limits = "--max-body-bytes", 100, "--max-upload-bytes", len(file)
    with Daemon(*admin_flags(tmp_path), *limits) as daemon:
        assert daemon.request("PUT", "/v1/classifiers/a", file, ADMIN_KEY).status == 200
        reply = daemon.request("PUT", "/v1/classifiers/a", file + b" ", ADMIN_KEY)
        assert_refused(reply, 413, len(file))


@pytest.mark.parametrize(
    ("route", "field", "element"),
    [("embed", "programs", "a()"), ("embeddings", "input", [9]), ("detokenize", "ids", [9])],
)
def test_programs_in_a_request(daemon, route, field, element):
    route += "?native_ids=true" if route == "embeddings" else ""
    assert daemon.post(f"/v1/{route}", {field: [element] * 2048}).status == 200
    assert_refused(daemon.post(f"/v1/{route}", {field: [element] * 2049}), 413, 2049, 2048)


@pytest.mark.parametrize(
    ("start", "unit", "cause"),
    [("", "[", "nested more than 8"), ("[", "{},", "more than 500000 values")],
)
def test_json_is_refused_before_it_is_built(fresh, start, unit, cause):
    growth = Growth(fresh)
    body = '{"programs":' + start + unit * (15 * MIB // len(unit))
    assert_refused(fresh.post("/v1/embed", body), 413, cause)
    assert growth.peak < 40 * MIB


def test_brackets_in_a_program_are_not_json(daemon):
    assert embed(daemon, 'a("' + "[{," * 300_000 + '")').status == 200


def test_an_enormous_reply_is_refused_before_any_work(fresh):
    growth = Growth(fresh)
    assert_refused(embed(fresh, long_programs(2048), pooling="tokens"), 413, "--max-reply-bytes")
    assert fresh.metric("batches_total") == 0
    assert growth.peak < 80 * MIB


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("embed", {}),
        ("embed", {"pooling": "calls", "encoding": "base64"}),
        ("embed", {"pooling": "tokens"}),
        ("tokenize", {}),
        ("classify", {"classifier": "stage3"}),
        ("attribute", {"steps": 1}),
        ("attribute", {"method": "projection"}),
    ],
)
def test_no_reply_passes_the_limit(route, fields):
    with Daemon("--max-reply-bytes", 100_000, "--classifier-dir", CLASSIFIERS) as daemon:
        count = 1
        while (
            reply := daemon.post(f"/v1/{route}", {"programs": [PROGRAM] * count, **fields})
        ).status == 200:
            assert len(reply.body) <= 100_000
            count += 1 + count // 4
    assert count > 1
    assert_refused(reply, 413, 100_000)


def test_warnings_and_names_count_towards_the_reply():
    warned = {"programs": ["a()\n" * 6 + ('"' * 40 + "\n") * 6] * 20, "max_tokens": 1}
    named = {"programs": "a" * 20_000 + "()", "max_tokens": 1}
    with Daemon("--max-reply-bytes", 10_000) as daemon:
        assert_refused(daemon.post("/v1/tokenize", warned), 413, 10_000)
        assert_refused(daemon.post("/v1/embed?pooling=calls", named), 413, 10_000)
        assert_refused(daemon.post("/v1/attribute?steps=1", named), 413, 10_000)
        assert daemon.post("/v1/embed", named).status == 200


def test_token_ids_count_towards_the_reply():
    with Daemon("--max-reply-bytes", 10_000) as daemon:
        assert_refused(daemon.post("/v1/embeddings", {"input": [[9]] * 20}), 413, 10_000)


def test_long_tokens_are_not_decoded_past_the_limit(model_copy):
    tokenizer = json.loads((model_copy / "tokenizer.json").read_text())
    token = tokenizer["added_tokens"][-1]
    token["content"] = "x" * 1000
    (model_copy / "tokenizer.json").write_text(json.dumps(tokenizer))
    with Daemon("--max-reply-bytes", MIB, model=model_copy) as daemon:
        growth = Growth(daemon)
        assert daemon.post("/v1/detokenize", {"ids": [token["id"]] * 1000}).status == 200
        assert_refused(daemon.post("/v1/detokenize", {"ids": [token["id"]] * 200_000}), 413, MIB)
        assert growth.peak < 30 * MIB


def test_attribution_work():
    with Daemon("--max-attribution-work", 100) as daemon:
        request = {"programs": [PROGRAM] * 2, "max_tokens": 10}
        assert daemon.post("/v1/attribute", request | {"steps": 5}).status == 200
        reply = daemon.post("/v1/attribute", request | {"steps": 6})
        assert_refused(reply, 413, "20 tokens times 6 steps", "--max-attribution-work")
        tight = daemon.results("attribute", PROGRAM, max_tokens=5, steps=1, tolerance=1e-30)[0]
    # Steps are added in pairs, and 21 would pass the limit.
    assert (tight["steps"], tight["converged"]) == (19, False)


@pytest.mark.parametrize("route", ["tokenize", "embed"])
def test_memory_grows_in_proportion(route):
    peaks = []
    for count in 100, 1000:
        with Daemon("--cache-mb", 0) as daemon:
            daemon.results(route, distinct_programs(16, calls=40), max_tokens=64)
            growth = Growth(daemon)
            daemon.results(route, distinct_programs(count, calls=400), max_tokens=64)
            peaks.append(growth.peak)
    assert peaks[1] <= 15 * peaks[0]
    assert peaks[1] < 8 * len("".join(distinct_programs(1000, calls=400)))


def test_a_waiting_program_holds_little_more_than_its_text():
    with GatedDaemon("--threads", 1) as daemon, daemon.enqueue(long_programs(400)):
        growth = Growth(daemon)
        programs = [start + "a()\n" * 200_000 for start in distinct_programs(10)]
        with daemon.send("/v1/embed", {"programs": programs}):
            wait_until(lambda: daemon.metric("cache_misses_total") == 410)
            assert growth.held < 5 * len("".join(programs))


@pytest.mark.threads
def test_a_full_queue_refuses_and_recovers():
    with GatedDaemon("--queue-tokens", 1024 * 500) as daemon:
        # One large request waits beside the queue, and the next fills it.
        with daemon.enqueue(long_programs(500)), daemon.enqueue(long_programs(500, start=500)):
            assert_refused(embed(daemon, long_programs(400, start=1000)), 429, "the queue is full")
            assert daemon.get("/healthz").status == daemon.get("/readyz").status == 200
        wait_until_idle(daemon)
        daemon.gate.open()
        assert embed(daemon).status == 200


def test_a_request_larger_than_the_queue_is_served(expected):
    programs = expected["programs"]
    with Daemon("--queue-tokens", 100) as daemon:
        vectors = daemon.vectors([program["text"] for program in programs], raw=True)
    assert_allclose(vectors, [program["vector"] for program in programs], atol=1e-5)


def test_one_oversized_request_waits_at_a_time(serial):
    with serial.enqueue(long_programs(400, start=33)):
        assert_refused(embed(serial, long_programs(33)), 429, "the queue is full")
        assert serial.embed_within(3, PROGRAM).status == 200


def test_a_request_that_fills_the_queue_leaves_room_for_others():
    with (
        GatedDaemon("--queue-tokens", 1024 * 200) as daemon,
        daemon.enqueue(long_programs(200)),
        daemon.send("/v1/embed", {"programs": long_programs(90, start=200)}) as smaller,
    ):
        wait_until(lambda: is_answered(smaller) or daemon.metric("cache_misses_total") == 290)
        assert not is_answered(smaller)


def test_light_traffic_does_not_shut_out_a_request_that_nearly_fills_the_queue():
    with (
        GatedDaemon("--queue-tokens", 1024 * 400) as daemon,
        daemon.enqueue(long_programs(200)),
        daemon.send("/v1/embed", {"programs": long_programs(399, start=200)}) as large,
    ):
        wait_until(lambda: is_answered(large) or daemon.metric("cache_misses_total") == 599)
        assert not is_answered(large)


@pytest.mark.threads
def test_attributions_have_a_queue_of_their_own():
    held = {"programs": PROGRAM}
    with GatedDaemon("--queue-attributions", 2, holds=["attributions"]) as daemon:
        with daemon.send("/v1/attribute", held), daemon.send("/v1/attribute", held):
            wait_until(lambda: daemon.metric("queue_attributions") == 2)
            assert_refused(daemon.post("/v1/attribute", PROGRAM), 429, "2 attributions")
            assert embed(daemon).status == 200
        wait_until_idle(daemon)
        daemon.gate.open()
        assert daemon.post("/v1/attribute?steps=1", PROGRAM).status == 200


def test_buffered_bodies():
    with Daemon("--max-buffered-bytes", MIB) as daemon:
        with begin(daemon, "POST /v1/embed", f"Content-Length: {MIB}") as holder:
            holder.sendall(bytes(MIB - 1))
            wait_until(lambda: daemon.metric("buffered_bytes") == MIB - 1)
            assert_refused(embed(daemon), 429, MIB)
            assert daemon.get("/healthz").status == 200
        wait_until(lambda: daemon.metric("buffered_bytes") == 0)
        assert embed(daemon).status == 200


def test_a_small_request_does_not_shut_out_one_that_needs_all_the_buffers():
    with (
        Daemon("--max-buffered-bytes", MIB) as daemon,
        begin(daemon, "POST /v1/embed", "Content-Length: 100") as small,
    ):
        small.sendall(bytes(99))
        wait_until(lambda: daemon.metric("buffered_bytes") == 99)
        assert embed(daemon, long_programs(20), pooling="tokens").status == 200
        assert embed(daemon, PROGRAM + "\n" * 2 * MIB).status == 200


def test_replies_count_against_the_buffers_before_they_are_computed():
    with GatedDaemon("--max-buffered-bytes", 16 * MIB, "--threads", 1) as daemon:
        with daemon.enqueue(long_programs(300), pooling="tokens"):
            assert_refused(embed(daemon, [PROGRAM] * 20, pooling="tokens"), 429, "replies")
            assert daemon.embed_within(3, PROGRAM).status == 200
        daemon.gate.open()
        wait_until(lambda: embed(daemon, [PROGRAM] * 20, pooling="tokens").status == 200)


def test_the_connection_limit_is_reached_and_left():
    with Daemon("--max-connections", 8) as daemon:
        idle = descriptors(daemon)
        for _ in range(3):
            with contextlib.ExitStack() as stack:
                for _ in range(8):
                    stack.enter_context(connect(daemon))
                assert_refused(embed(daemon), 429, "8 connections")
                assert daemon.get("/healthz").status == 200
            wait_until(lambda: embed(daemon).status == 200)
            wait_until(lambda: descriptors(daemon) == idle)


def test_slow_clients_meet_their_deadlines():
    with Daemon("--header-seconds", 0.5, "--body-seconds", 0.25) as daemon:
        with frozen(daemon.process):
            headless = connect(daemon)
            headless.sendall(b"POST /v1/embed HTTP/1.1\r\n")
            bodiless = begin(daemon, "POST /v1/embed", "Content-Length: 9")
        assert_refused(receive(headless), 408, "0.5 s", "headers")
        assert_refused(receive(bodiless), 408, "0.25 s", "body")


@pytest.mark.threads
@pytest.mark.parametrize(("route", "count"), [("embed", 1000), ("attribute", 70)])
def test_work_past_its_deadline_is_dropped(route, count):
    with GatedDaemon("--work-seconds", 0.3, holds=["batches", "attributions"]) as daemon:
        reply = daemon.post(f"/v1/{route}", {"programs": long_programs(count)})
        assert_refused(reply, 504, "0.3 s")
        wait_until_idle(daemon)
        assert daemon.metric("batch_sequences_total") < count


def test_a_large_request_delays_a_small_one_by_a_batch_or_two(serial):
    # The large request's running batch, its next, and then the small one's.
    with serial.enqueue(long_programs(400)) as large:
        assert serial.embed_within(3, PROGRAM).status == 200
        assert not is_answered(large)


def test_attribution_advances_under_a_flood_of_embeddings(serial):
    count = 2000
    with serial.enqueue(long_programs(count)) as flood:
        client = serial.send("/v1/attribute", {"programs": PROGRAM, "steps": 1, "max_tokens": 4})
        # At this pace the flood outlasts our patience.
        wait_until(lambda: serial.gate.allow(1) or is_answered(client, within=PATIENCE / count))
        assert receive(client).status == 200
        assert not is_answered(flood)


@pytest.mark.threads
def test_work_is_dropped_when_its_client_leaves(serial):
    serial.enqueue(long_programs(400)).close()
    wait_until_idle(serial)
    assert serial.metric("batch_sequences_total") == 1
    assert wait_until(lambda: serial.metric(LEFT)) == 1


@pytest.mark.threads
@pytest.mark.parametrize("batches", range(3))
@pytest.mark.parametrize("overlap", [0, 12], ids=["batch mates", "coalesced"])
def test_a_leaving_client_harms_no_other(serial, daemon, overlap, batches):
    staying = distinct_programs(12, calls=4, start=0x1000)
    leaver = serial.enqueue(staying[:overlap] + distinct_programs(400, calls=4, start=0x2000))
    stayer = serial.enqueue(staying)
    queued = serial.metric("queue_tokens")
    serial.gate.allow(batches)
    wait_until(lambda: serial.metric("batches_total") == batches + 1)
    leaver.close()
    wait_until(lambda: serial.metric("queue_tokens") < queued / 4)
    serial.gate.open()
    results = receive(stayer).json["results"]
    assert_allclose([result["embedding"] for result in results], daemon.vectors(staying), atol=1e-5)
    wait_until_idle(serial)
