"""huggingface_hub's InferenceClient, unmodified. test_examples.py has its plain uses."""

import asyncio
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from harness import Daemon
from huggingface_hub import AsyncInferenceClient, InferenceClient
from huggingface_hub.errors import HfHubHTTPError


def client_of(daemon: Daemon, path: str = "", key: str = "unused") -> InferenceClient:
    return InferenceClient(daemon.url + path, provider="hf-inference", token=key)


def test_every_option_that_it_has(daemon: Daemon, expected: Any) -> None:
    program = expected["programs"][0]
    vectors = client_of(daemon).feature_extraction(
        program["text"],
        normalize=False,
        truncate=False,
        truncation_direction="right",
        dimensions=40,
        encoding_format="float",
    )
    np.testing.assert_allclose(vectors, [program["vector"]], atol=1e-4)


def test_token_vectors_without_blocking(daemon: Daemon, expected: Any) -> None:
    async def embed() -> Any:
        async with AsyncInferenceClient(daemon.url + "/embed_all", token="unused") as client:
            return await client.feature_extraction(expected["programs"][0]["text"])

    np.testing.assert_allclose(asyncio.run(embed()), [expected["first_states"]], atol=1e-4)


def test_a_cut_shows(daemon: Daemon, expected: Any) -> None:
    long = expected["programs"][5]["text"]
    with pytest.raises(HfHubHTTPError, match="does not fit in 1024 tokens"):
        client_of(daemon).feature_extraction(long, truncate=False)
    likeliest: Any = client_of(daemon, "?classifier=stage1").text_classification(long, top_k=1)
    assert likeliest["truncated"] is True


def test_status_and_key(key_file: Path) -> None:
    with Daemon("--api-key-file", key_file) as daemon:
        assert client_of(daemon).health_check()
        with pytest.raises(HfHubHTTPError, match="401"):
            client_of(daemon).feature_extraction("sync()")
        info = client_of(daemon, key=key_file.read_text()).get_endpoint_info()
    assert info["max_input_length"] == 1024
