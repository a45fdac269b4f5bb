"""What the batcher and the cache save, as the metrics count it."""

import time
from pathlib import Path

import numpy as np
import pytest
from harness import CLASSIFIERS, Daemon, distinct_programs


def test_short_programs_share_batches_with_little_padding():
    with Daemon("--threads", 1) as daemon:
        results = daemon.results("embed", distinct_programs(200))
        tokens = sum(result["token_count"] for result in results)
        assert daemon.metric("batch_tokens_total") == tokens
        assert tokens / 512 <= daemon.metric("batches_total") <= tokens / 500 + 1
        assert daemon.metric("padding_rows_total") < 4 * daemon.metric("batches_total")


@pytest.mark.threads
def test_identical_programs_in_flight_are_computed_once_even_without_a_cache(expected):
    long = expected["programs"][5]
    with Daemon("--cache-mb", 0) as daemon:
        vectors = daemon.vectors([long["text"], "# the same\n" + long["text"]] * 10)
        assert (daemon.metric("batches_total"), daemon.metric("shared_sequences_total")) == (1, 19)
        daemon.vectors(long["text"])
        assert daemon.metric("batches_total") == 2
    np.testing.assert_allclose(vectors, [long["vector"]] * 20, atol=1e-5)


def test_the_cache_is_keyed_on_all_that_changes_a_result(expected):
    text = expected["programs"][0]["text"]
    different = [
        ("embed", {}),
        ("embed", {"max_tokens": 9}),
        ("embed", {"pooling": "calls"}),
        ("embed", {"pooling": "tokens"}),
        ("classify", {"classifier": "stage1"}),
        ("classify", {"classifier": "stage2"}),
    ]
    with Daemon("--classifier-dir", CLASSIFIERS) as daemon:
        first = [daemon.results(route, text, **options) for route, options in different]
        (unit,) = daemon.vectors("# the same\n" + text, normalize=True)
        again = [daemon.results(route, text, **options) for route, options in different]
        assert (daemon.metric("batches_total"), daemon.metric("cache_hits_total")) == (6, 7)
    assert first == again
    assert np.linalg.norm(unit) == pytest.approx(1)


def test_the_cache_stays_within_its_bytes():
    with Daemon("--cache-mb", 1) as daemon:
        for start in range(0, 6000, 2000):
            daemon.results("embed", distinct_programs(2000, start=start), encoding="base64")
        assert 0.99 * 2**20 < daemon.metric("cache_bytes") <= 2**20


def test_an_idle_daemon_uses_no_cpu(expected):
    def ticks():
        fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rsplit(")")[-1].split()
        return int(fields[11]) + int(fields[12])

    with Daemon("--threads", 4) as daemon:
        daemon.vectors(expected["programs"][5]["text"])
        before = ticks()
        time.sleep(1)  # the window that is watched: a longer one adds no ticks
        assert ticks() - before <= 3
