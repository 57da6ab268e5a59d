"""Server configuration. Each field's name, in upper case after `DEMUR_`, is also an environment variable."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from demur.errors import OptionError

DEFAULT_PORT = 8000


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DEMUR_", frozen=True, allow_inf_nan=False)

    models: Annotated[list[Path], NoDecode] = []
    example: bool = False
    host: str = "127.0.0.1"
    port: int = Field(DEFAULT_PORT, ge=0, le=65535)
    device: str = "auto"
    workers: PositiveInt = 1
    threads: PositiveInt | None = None
    watch: bool = False
    access_log: bool = True
    api_key: SecretStr | None = Field(None, min_length=1)

    max_body_bytes: PositiveInt = 32 * 2**20
    max_rows: PositiveInt = 10_000
    max_row_samples: PositiveInt = 2_000_000
    max_answer_numbers: PositiveInt = 2_000_000
    max_queue: PositiveInt | None = None
    """In rows times samples. By default, a queue is limited only by the deadlines of its requests."""
    queue_seconds: PositiveFloat | None = None
    """A limit on a queue's expected processing time, for a server that should reject requests instead of queueing."""
    max_unsent_bytes: PositiveInt = 128 * 2**20
    """The total size of the responses that a worker is computing, or holding for clients that read slowly."""
    max_connections: PositiveInt = 10_000
    header_timeout: PositiveFloat = 10
    timeout: PositiveFloat = 30
    write_timeout: PositiveFloat = 30
    worker_timeout: PositiveFloat = 30
    inline_seconds: float = Field(0.025, ge=0)
    """On a CPU, a batch with a shorter expected duration runs on the event loop, which saves two thread switches."""
    keep_alive: PositiveInt = 620
    """In seconds. It exceeds the idle timeout of common proxies, so that the proxy closes the connection first."""
    shutdown_delay: int = Field(0, ge=0)

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_kubernetes_port(cls, port: object) -> object:
        # Kubernetes sets DEMUR_PORT=tcp://... in every pod of a namespace that has a Service named demur.
        return DEFAULT_PORT if isinstance(port, str) and port.startswith("tcp://") else port

    @field_validator("api_key", mode="before")
    @classmethod
    def _strip_api_key(cls, key: object) -> object:
        # A key read from a file often ends in a newline. A blank key fails validation; it never disables the check.
        return key.strip() if isinstance(key, str) else key

    @field_validator("models", mode="before")
    @classmethod
    def _split_model_paths(cls, models: object) -> object:
        return list(filter(None, models.split(os.pathsep))) if isinstance(models, str) else models


def read_settings(**options: object) -> Settings:
    """Read the settings from the environment. Each of `options` that is not None overrides its variable."""
    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        first_error = error.errors()[0]
        name = str(first_error["loc"][0])
        source = f"--{name.replace('_', '-')}" if options.get(name) is not None else f"DEMUR_{name.upper()}"
        raise OptionError(f"{source}: {first_error['msg']}.") from None
