"""The official openai package, unmodified."""

# mypy: allow-untyped-decorators
import base64
from pathlib import Path
from typing import Any

import numpy as np
import openai
import pytest
from harness import Daemon


def client_of(daemon: Daemon, key: str = "unused") -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{daemon.url}/v1", api_key=key, max_retries=0)


def assert_direction(vector: Any, program: Any) -> None:
    unit = program["vector"] / np.linalg.norm(program["vector"])
    np.testing.assert_allclose(vector, unit, atol=1e-5)


# Left to itself, the client asks for base64 and decodes it.
@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
@pytest.mark.parametrize("form", ["text", "ids"])
@pytest.mark.parametrize("count", [1, 3])
def test_embeddings(daemon: Daemon, expected: Any, options: Any, form: str, count: int) -> None:
    programs = expected["programs"][:count]
    inputs = programs[0][form] if count == 1 else [program[form] for program in programs]
    reply = client_of(daemon).embeddings.create(
        model="any", input=inputs, extra_body={"native_ids": form == "ids"}, **options
    )

    type(reply).model_validate(reply.to_dict(), strict=True)
    assert [item.index for item in reply.data] == list(range(count))
    for item, program in zip(reply.data, programs, strict=True):
        assert_direction(item.embedding, program)
    tokens = sum(len(program["ids"]) for program in programs)
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == tokens


def test_base64_on_request(daemon: Daemon, expected: Any) -> None:
    program = expected["programs"][0]
    reply = client_of(daemon).embeddings.create(
        model="any", input=program["text"], encoding_format="base64", dimensions=40, user="me"
    )
    assert_direction(np.frombuffer(base64.b64decode(reply.data[0].embedding), "<f4"), program)


def test_models(daemon: Daemon) -> None:
    client = client_of(daemon)
    (model,) = client.models.list()
    type(model).model_validate(model.to_dict(), strict=True)
    assert model.id == client.embeddings.create(model=model.id, input="sync()").model


def test_an_error_keeps_its_details(daemon: Daemon) -> None:
    with pytest.raises(openai.BadRequestError, match="have 40 dimensions") as caught:
        client_of(daemon).embeddings.create(model="any", input="sync()", dimensions=8)
    assert caught.value.param == "dimensions"
    assert (caught.value.type, caught.value.code) == ("invalid_request_error", "invalid_request")
    assert caught.value.request_id


def test_key(key_file: Path) -> None:
    with Daemon("--api-key-file", key_file) as daemon:
        with pytest.raises(openai.AuthenticationError):
            client_of(daemon, "wrong").models.list()
        client = client_of(daemon, key_file.read_text())
        assert client.embeddings.create(model="any", input="sync()").data
