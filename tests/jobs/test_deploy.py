"""No Docker engine is needed: the files are linted, and their own commands run as plain processes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
from sites import Site

import plr
from helpers import free_port, program, until

ROOT = Path(__file__).parents[2]


def services(*overrides, profile="none"):
    files = [word for name in ("docker-compose.yml", *overrides) for word in ("-f", ROOT / name)]
    config = subprocess.check_output(
        [program("docker-compose"), *files, "--profile", profile, "config", "--format", "json"], env={}
    )
    return json.loads(config.replace(b"$$", b"$"))["services"]


def stage(name):
    """The instructions of one stage of the Dockerfile, as (keyword, rest)."""
    text = (ROOT / "docker" / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(r"^([A-Z]+) (.*)", text.partition(f" AS {name}\n")[2].partition("\nFROM ")[0], re.MULTILINE)


def test_the_files_are_valid_and_expose_only_the_api():
    subprocess.run([program("hadolint"), ROOT / "docker" / "Dockerfile"], check=True)
    cpu, gpu = services(), services("docker/compose.gpu.yml")

    published = {name: [port["host_ip"] for port in s["ports"]] for name, s in cpu.items() if "ports" in s}
    assert published == {"api": ["127.0.0.1"]}
    assert list(cpu["redis"]["networks"]) == ["private"]
    studio = services(profile="label-studio")["label-studio"]
    assert [port["host_ip"] for port in studio["ports"]] == ["127.0.0.1"]
    assert studio["networks"].keys() & cpu["worker"]["networks"].keys() == {"labelling"}
    for name in ("trainer", "api", "worker"):
        build = gpu[name]["build"]
        instructions = stage(build["target"])
        assert ("USER", "10001") in instructions
        assert set(build["args"]) == {rest.partition("=")[0] for keyword, rest in instructions if keyword == "ARG"}
        assert gpu[name]["environment"]["PLR_DEVICE"] == "cuda"


class Host:
    """Stands in for the containers: their folders lie under one, their ports are free ones, and all is on loopback."""

    def __init__(self, folder):
        self.folder, self.ports = folder, {port: str(free_port()) for port in ("6379", "8000", "9100")}

    def local(self, text):
        text = re.sub(r"\b(6379|8000|9100)\b", lambda match: self.ports[match[0]], text)
        text = re.sub(r"0\.0\.0\.0|(?<=//)redis(?=:)", "127.0.0.1", text)
        return re.sub(r"(?<![\w/.])/(app|data|model|runs|secrets|src|store|wheels)\b", rf"{self.folder}\g<0>", text)

    def env(self, image, values):
        path = f"{self.folder / image / 'bin'}:{os.environ['PATH']}"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PLR_", "PYTHONPATH"))}
        return inherited | {"PATH": path} | {name: self.local(value) for name, value in values.items()}

    def build(self, name, **arguments):
        """Runs a stage's instructions in a new virtual environment."""
        subprocess.run([sys.executable, "-m", "venv", self.folder / name], check=True)
        for keyword, rest in stage(name):
            if keyword == "ARG":
                arguments.setdefault(*rest.split("=", 1))
            elif keyword == "RUN":
                subprocess.run(["sh", "-c", self.local(rest)], check=True, env=self.env(name, arguments))
            elif keyword == "COPY" and not rest.startswith("--from"):
                *sources, target = self.local(rest).split()
                Path(target.rpartition("/")[0]).mkdir(exist_ok=True)
                for source in sources:
                    assert f"!{source}" in (ROOT / ".dockerignore").read_text().split()
                    (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(ROOT / source, target)


@pytest.mark.deploy
def test_the_compose_files_commands_train_serve_and_run_a_job(tmp_path):
    host, config = Host(tmp_path), services()
    host.build("wheel")
    host.build("serve")
    # torch comes from the index that pip is set up for.
    host.build("train", TORCH_INDEX="")
    for volume in ("data", "model", "runs", "secrets", "store"):
        (tmp_path / volume).mkdir()
    script = tmp_path / "app" / "prepare.sh"
    script.write_text(host.local(script.read_text()))

    def command(name, words):
        service = config[name]
        env = host.env(service.get("build", {}).get("target", "serve"), service.get("environment", {}))
        return [host.local(word) for word in words], {"env": env, "cwd": tmp_path}

    def start(name):
        words, options = command(name, config[name]["command"])
        return site.spawn(*words, *["--bind", "127.0.0.1"] * (name == "redis"), **options)

    def healthy(name):
        words, options = command(name, config[name]["healthcheck"]["test"][1:])
        return subprocess.run(words, capture_output=True, **options).returncode == 0

    with Site(tmp_path, None) as site:
        assert start("trainer").wait() == 0
        processes = [start(name) for name in ("redis", "api", "worker")]
        until(lambda: all(map(healthy, ("redis", "api", "worker"))))

        url, key = host.local("http://127.0.0.1:8000"), (tmp_path / "secrets" / "api-key").read_text()
        client = site.enter_context(plr.Client(url, api_key=key))
        stored = client.upload(np.load(tmp_path / "runs/demo/features/test_00.npy"))
        job = client.submit([{"id": "a", "features_id": stored}]).id
        (result,) = until(lambda: list(client.results(job)))
        assert result.segments == client.detect(stored).segments != []
        assert httpx.get(f"{url}/review/review.js").is_success
        with plr.Client(url, api_key="") as stranger, pytest.raises(plr.PlrError, match="API key"):
            stranger.jobs()

        processes[2].terminate()
        assert processes[2].wait(60) == 0

        # A user's own data takes the demo's place.
        shutil.copytree(tmp_path / "runs/demo", tmp_path / "data", dirs_exist_ok=True)
        config["trainer"]["environment"]["PLR_TRAIN_OPTIONS"] = "--set steps=2 --set calibration_folds=0"
        assert start("trainer").wait() == 0
        assert plr.Refiner.load(tmp_path / "model").info.model != client.info.model
    assert not list(tmp_path.glob("serve/lib/*/site-packages/torch*"))
    assert_the_advice_installs_the_extra(tmp_path / "serve" / "bin", tmp_path)


def assert_the_advice_installs_the_extra(programs, folder):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    refused = subprocess.run([programs / "plr", "demo"], capture_output=True, text=True, cwd=folder, env=env)
    python, *words = shlex.split(refused.stderr.partition("run: ")[2])
    # With no index, pip can only say what it would need.
    tried = subprocess.run([python, *words, "--no-index", "--isolated"], capture_output=True, text=True, env=env)

    assert Path(python).parent == programs
    assert "already satisfied: plr-service[train]" in tried.stdout
    assert "matplotlib" in tried.stderr
