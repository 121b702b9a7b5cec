"""The Dockerfile and the Compose file, as far as they can be tried without a container engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from panstream.config.loading.loader import load_daemon_config
from tests.support.core import exact
from tests.support.daemon import write_config
from tests.support.deploy import DEPLOY, succeed
from tests.support.exactly import events, users
from tests.support.servers.topics import Topic
from tests.support.system import ROOT
from tests.support.wiping import require_wiping


def instructions():
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(r"^([A-Z]+) (.*)$", text, re.MULTILINE)


def copy(source, target):
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, target)


def build(root):
    """Follows the Dockerfile under `root`, where a new virtual environment is the base image."""
    subprocess.run([sys.executable, "-m", "venv", root / "base"], check=True)
    # pip keeps its settings, which say where packages come from.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "VIRTUAL"))}
    environment["PIP_COMPILE"] = "0"  # or else it compiles every module of every library
    environment["PATH"] = f"{root}/base/bin:/usr/bin:/bin"
    context = re.findall(r"^!(.*)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    folder, entrypoint = None, None
    for verb, written in instructions():
        text = re.sub(r"(?<![\w}])/(?=src|opt/|var/)", f"{root}/", written)
        words = [word for word in shlex.split(text) if not word.startswith("--")]
        if verb == "FROM" and folder:
            (root / "stage").mkdir()
            for name in ("src", "opt"):
                (root / name).rename(root / "stage" / name)
        elif verb == "WORKDIR":
            folder = Path(text)
            folder.mkdir()
        elif verb == "COPY" and "--from" in text:
            copy(root / "stage" / Path(words[0]).relative_to(root), words[1])
        elif verb == "COPY":
            for source in words[:-1]:
                assert source in context
                copy(ROOT / source, folder / words[-1])
        elif verb == "RUN":
            subprocess.run(["sh", "-c", text], cwd=folder, env=environment, check=True)
        elif verb == "ENV":
            path = text.removeprefix("PATH=").removesuffix(":$PATH")
        elif verb == "ENTRYPOINT":
            entrypoint = json.loads(text)
    shutil.rmtree(root / "stage")
    return ["env", "-i", f"PATH={path}", *entrypoint]


def test_the_dockerfiles_steps_give_a_working_daemon(broker, start, tmp_path):
    require_wiping()
    command = build(tmp_path)
    topic = Topic(broker)
    topic.produce(events(range(42)), {"compression.type": "zstd"})
    state = {"dir": "var/lib/panstream/state", "key_dir": "var/lib/panstream/keys"}
    assert all((tmp_path / folder).is_dir() for folder in state.values())

    config = write_config(tmp_path, topic, [exact()], state=state)
    daemon = start(config, "--finalize", command=command)

    assert daemon.exit_status() == 0, daemon.log
    assert users(daemon.releases) == [42]


@pytest.mark.slow
def test_the_compose_file_is_valid_and_its_parts_agree():
    text = succeed("docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json")
    services = json.loads(text)["services"]
    ours, config = (
        services["panstream"],
        load_daemon_config(DEPLOY / "compose/panstream/config.yaml"),
    )

    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or Path(volume["source"]).exists()
    assert Path(ours["build"]["context"], ours["build"]["dockerfile"]) == DEPLOY / "Dockerfile"
    mounts = {volume["target"]: volume["source"] for volume in ours["volumes"]}
    assert (mounts[str(config.state.dir)], mounts[str(config.state.key_dir)]) == ("state", "keys")
    default = Path(json.loads(dict(instructions())["CMD"])[1])
    assert Path(mounts[str(default.parent)], default.name).exists()
    (server,), (topic,) = config.kafka.bootstrap_servers, config.kafka.topics
    assert f"://{server}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert {server, topic} <= set(services["topic"]["command"])
    url, database = config.sinks[-1].connection_url, services["postgres"]["environment"]
    assert (url.username, url.database) == (database["POSTGRES_USER"], database["POSTGRES_DB"])
    assert url.host == "postgres" == ours["build"]["args"]["EXTRAS"]
    (job,) = yaml.safe_load((DEPLOY / "compose/prometheus.yml").read_text())["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"panstream:{config.http.listen.port}"]}]
