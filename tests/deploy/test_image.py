"""Build the Dockerfile with buildah on a debootstrapped base. No container engine or image registry is required.

The environment variable TORCH_INDEX, if set, is passed as the build argument of that name.
"""

import ast
import json
import os
import re
import shutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.external_programs import check_output, run_program
from support.prerequisites import require_program, skip_or_fail
from support.server_process import ServerProcess
from support.shared_data import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.integration]

BUILD_TIMEOUT_SECONDS = 1800
PIP_SETTINGS = ("index-url", "find-links", "cert", "trusted-host", "proxy", "default-timeout")
# The equivalent of `docker run --read-only --tmpfs /tmp --volume MODELS:/models:ro`.
CONTAINER_SCRIPT = """
root=$1 models=$2 user=$3; shift 3
mkdir -p "$root/models"
mount --bind "$root" "$root"
mount -o remount,bind,ro "$root"
mount -o bind,ro "$models" "$root/models"
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
mount -t tmpfs tmpfs "$root/tmp"
exec chroot --userspec "$user" "$root" /usr/bin/env -i "$@"
"""


@dataclass(frozen=True)
class Image:
    root_directory: Path
    config: dict

    def build_command(self, *args, models_directory=ROOT / "models", **env):
        """Return the command that runs `args` in the image, with the additional variables in `env`."""
        # There is no network namespace, so the image's default of 0.0.0.0 would bind the host's interfaces.
        variables = [*self.config["Env"], "DEMUR_HOST=127.0.0.1", *(f"{name}={value}" for name, value in env.items())]
        script_arguments = [str(self.root_directory), str(models_directory), self.config["User"]]
        return ["unshare", "--mount", "sh", "-ec", CONTAINER_SCRIPT, "sh", *script_arguments, *variables, *args]

    def create_server(self, *args, **options):
        return ServerProcess(*args, launcher=self.build_command(*self.config["Entrypoint"], **options))


def create_pip_build_options(directory):
    """Return buildah options that give pip in the build the host's index, certificates and wheel directories."""
    entries = re.findall(r"^(.+)\.([\w-]+)=(.+)$", check_output(sys.executable, "-m", "pip", "config", "list"), re.M)
    entries.sort(key=lambda entry: entry[0] == ":env:")
    settings = {name: ast.literal_eval(value).split() for _, name, value in entries if name in PIP_SETTINGS}
    config_path = directory / "pip.conf"
    config_path.write_text("[global]\n" + "".join(f"{name} = {' '.join(value)}\n" for name, value in settings.items()))
    paths = [path for value in settings.values() for path in map(Path, value) if path.is_absolute() and path.exists()]
    options = [f"--volume={config_path}:/etc/pip.conf:ro", *(f"--volume={path}:{path}:ro" for path in paths)]
    if "TORCH_INDEX" in os.environ:
        options.append(f"--build-arg=TORCH_INDEX={os.environ['TORCH_INDEX']}")
    return options


def create_base_filesystem(root_directory):
    """Reproduce the Dockerfile's default base: its Debian release, with this Python installed in /usr/local."""
    release = re.search(r"^ARG BASE=python:.+-(\w+)$", (ROOT / "Dockerfile").read_text(), re.M)[1]
    options = ["--variant=minbase", "--include=ca-certificates"]
    check_output("debootstrap", *options, release, root_directory, timeout=BUILD_TIMEOUT_SECONDS)
    shutil.rmtree(root_directory / "usr/local")
    shutil.copytree(sys.base_prefix, root_directory / "usr/local", symlinks=True)


@pytest.fixture(name="image", scope="module")
def build_image(tmp_path_factory):
    if os.geteuid() != 0:
        skip_or_fail("root, for debootstrap and chroot")
    if sys.base_prefix == "/usr":
        skip_or_fail("a self-contained Python installation, such as uv's, to copy into the base image")
    require_program("buildah")
    directory = tmp_path_factory.mktemp("image")

    def run_buildah(*args):
        storage_options = ["--root", directory / "storage", "--runroot", directory / "run"]
        return check_output("buildah", *storage_options, *args, timeout=BUILD_TIMEOUT_SECONDS).strip()

    try:
        base_container = run_buildah("from", "scratch")
        create_base_filesystem(Path(run_buildah("mount", base_container)))
        run_buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", base_container)
        run_buildah("commit", "--rm", base_container, "localhost/base")
        # The OCI image format does not support HEALTHCHECK.
        options = ["--isolation=chroot", "--format=docker", "--pull-never", "--build-arg=BASE=localhost/base"]
        run_buildah("build", *options, *create_pip_build_options(directory), "--tag=localhost/demur", ROOT)
        config = json.loads(run_buildah("inspect", "--type=image", "localhost/demur"))["Docker"]["config"]
        yield Image(Path(run_buildah("mount", run_buildah("from", "--pull-never", "localhost/demur"))), config)
    finally:
        run_buildah("rm", "--all")
        shutil.rmtree(directory)


def test_default_command_serves_example_as_non_root_on_read_only_filesystem(image, predictor):
    subcommand, *options = image.config["Cmd"]
    assert subcommand == "serve"

    def run_health_check(port):
        return run_program(*image.build_command(*image.config["Healthcheck"]["Test"][1:], DEMUR_PORT=port)).returncode

    with image.create_server(*options) as server:
        model = server.client.get("/model").json()
        assert model["name"] == "penguins"
        assert server.predict([model["example"]])[0]["label"] in predictor.schema.classes
        process_directory = Path(f"/proc/{server.process.pid}")
        assert re.search(r"^Uid:(\t10001){4}$", (process_directory / "status").read_text(), re.M)
        assert re.search(r"^\S+ / \S+ ro,", (process_directory / "mounts").read_text(), re.M)
        port = server.client.base_url.port
        assert run_health_check(port) == 0
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
    assert run_health_check(port) == 1


def test_two_workers_on_mounted_model_match_host_predictions(image, dense, server, tmp_path):
    models_directory = tmp_path / "models"
    shutil.copytree(dense, models_directory / "mounted")
    rows = [server.client.get("/models/dense").json()["example"]]
    (expected,) = server.client.post("/models/dense/predict", json={"instances": rows}).json()["predictions"]
    arguments = ["/models/mounted", "--watch", "--workers", 2]
    with image.create_server(*arguments, models_directory=models_directory) as container:
        assert container.predict(rows)[0]["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3)


def test_image_listens_on_all_container_interfaces(image):
    assert "DEMUR_HOST=0.0.0.0" in image.config["Env"]


@pytest.mark.skipif(os.environ.get("TORCH_INDEX") == "", reason="PyPI's torch for Linux is a CUDA build")
def test_cpu_image_contains_no_cuda_packages(image):
    packages = check_output(*image.build_command("pip", "list", "--format=freeze", "--disable-pip-version-check"))
    assert re.search(r"^torch==.+\+cpu$", packages, re.M)
    assert not [package for package in packages.split() if package.startswith(("nvidia", "triton"))]
