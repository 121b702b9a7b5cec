"""Who can read from the chart's pod. A real daemon and Prometheus run as the manifests say."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from tests.support.certificates import issue
from tests.support.exactly import events
from tests.support.servers.prometheus import prometheus
from tests.support.servers.topics import Topic
from tests.support.system import wait_for

GUARDED = ["/", "/health", "/metrics", "/api/v1/releases", "/api/v1/releases.csv"]
TOKEN_FILE = {"http": {"bearer_token_file": "/etc/panstream-secrets/token"}}
# The Secrets that the user has made.
OWN_SECRETS = {
    "kafka-access": {"password": b"unused", "token": b"beside-the-password\n"},
    "mine": {"token": b"my-own\n"},
}
CLOSED = {
    "default": {},
    "a Secret for the token": {"access": {"existingSecret": "mine"}},
    "a token in secret.existing": {"config": TOKEN_FILE},
    "tls": {
        "config": {"http": {"tls": {"cert_file": "/tls/cert.pem", "key_file": "/tls/key.pem"}}},
        "extraVolumes": [{"name": "tls", "secret": {"secretName": "web"}}],
        "extraVolumeMounts": [{"name": "tls", "mountPath": "/tls"}],
    },
}
# What the chart renders, by API group.
KINDS = {
    "": ["ConfigMap", "PersistentVolumeClaim", "Secret", "Service"],
    "apps": ["Deployment"],
    "policy": ["PodDisruptionBudget"],
    "monitoring.coreos.com": ["PrometheusRule", "ServiceMonitor"],
}


class Pod:
    """Does the work of the kubelet and of the Prometheus Operator, with a folder for `/`."""

    def __init__(self, root, topic):
        self.root, self.topic, self.trust = root, topic, issue(root)
        web = {name: (root / name).read_bytes() for name in ("cert.pem", "key.pem")}
        self.secrets = OWN_SECRETS | {"web": web}
        self.config = root / "config.yaml"

    def apply(self, objects):
        for item in objects.values():
            if item["kind"] == "Secret":
                files = {key: base64.b64decode(value) for key, value in item["data"].items()}
                self.secrets[item["metadata"]["name"]] = files
        spec = objects["Deployment"]["spec"]["template"]["spec"]
        (self.container,) = spec["containers"]
        (self.endpoint,) = objects["ServiceMonitor"]["spec"]["endpoints"]
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            folder = self.root / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True, exist_ok=True)
            if secret := volumes[mount["name"]].get("secret"):
                files = self.secrets[secret["secretName"]]
                for item in secret.get("items", [{"key": key, "path": key} for key in files]):
                    (folder / item["path"]).write_bytes(files[item["key"]])
        text = objects["ConfigMap"]["data"]["config.yaml"].replace(": /", f": {self.root}/")
        config = yaml.safe_load(text)
        config["http"]["listen"] = "127.0.0.1:0"
        config["kafka"] = {
            "bootstrap_servers": self.topic.address,
            "topics": [self.topic.name],
            "group_id": self.topic.name,
        }
        self.config.write_text(yaml.safe_dump(config | {"sinks": [{"type": "stdout"}]}))

    @property
    def monitors_token(self):
        credentials = self.endpoint["authorization"]["credentials"]
        return self.secrets[credentials["name"]][credentials["key"]].decode().strip()

    def scraping(self, daemon):
        """One job is the ServiceMonitor's, and the other is the same without its credentials."""
        stranger = {
            "job_name": "stranger",
            "scheme": self.endpoint["scheme"],
            "tls_config": {"ca_file": "cert.pem"},
            "static_configs": [{"targets": [daemon.url.partition("://")[2]]}],
        }
        monitor = stranger | {"job_name": "monitor"}
        if "authorization" in self.endpoint:
            monitor["authorization"] = {"credentials": self.monitors_token}
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [monitor, stranger]}
        (self.root / "prometheus.yml").write_text(yaml.safe_dump(config))
        return prometheus(self.root)


@pytest.fixture
def pod(broker, tmp_path):
    topic = Topic(broker)
    topic.produce(events(range(42)))
    return Pod(tmp_path, topic)


def by_job(ask, metric):
    return {series["metric"]["job"]: series["value"][1] for series in ask(metric)}


@pytest.mark.parametrize("variant", CLOSED)
def test_strangers_are_refused_while_probes_and_the_monitor_work(render, pod, start, variant):
    pod.apply(render(CLOSED[variant]))
    daemon = start(pod.config)
    daemon.trust = pod.trust
    daemon.wait_ready()

    assert {daemon.get(path)[0] for path in GUARDED} == {401}
    for name in ("startupProbe", "livenessProbe", "readinessProbe"):
        probe = pod.container[name]["httpGet"]
        assert daemon.url.startswith(f"{probe['scheme'].lower()}://")
        assert daemon.get(probe["path"])[0] == 200
    with pod.scraping(daemon) as ask:
        wait_for(lambda: by_job(ask, "up") == {"monitor": "1", "stranger": "0"}, "both scrapes")
        wait_for(lambda: by_job(ask, "panstream_records_total") == {"monitor": "42"}, "the count")
    daemon.headers = {"Authorization": f"Bearer {pod.monitors_token}"}
    assert {daemon.get(path)[0] for path in GUARDED} == {200}


def test_an_explicit_value_opens_it(render, pod, start):
    objects = render({"access": {"open": True}})
    pod.apply(objects)
    daemon = start(pod.config)

    assert {daemon.get(path)[0] for path in GUARDED} == {200}
    assert "authorization" not in pod.endpoint
    assert "Secret-token" not in objects


def test_a_running_daemon_takes_up_the_new_token_of_a_second_rendering(render, pod, start):
    first, second = render({}), render({})
    pod.apply(first)
    daemon, old = start(pod.config), pod.monitors_token
    daemon.wait_ready()

    pod.apply(second)

    assert first["Deployment"] == second["Deployment"]
    daemon.headers = {"Authorization": f"Bearer {pod.monitors_token}"}
    daemon.wait(lambda: daemon.get("/metrics")[0] == 200, "the new token")
    daemon.headers = {"Authorization": f"Bearer {old}"}
    assert daemon.get("/metrics")[0] == 401


@pytest.mark.parametrize(
    "values",
    [
        {"access": None},  # as `--reuse-values` leaves it, after a chart that had no such value
        {"config": {"http": {"bearer_token_file": ""}}},
        {"config": {"http": {"bearer_token_file": None}}},
    ],
)
def test_a_blank_value_leaves_it_closed(render, values):
    objects = render(values)

    config = yaml.safe_load(objects["ConfigMap"]["data"]["config.yaml"])
    assert config["http"]["bearer_token_file"] == "/etc/panstream-token/token"
    assert len(base64.b64decode(objects["Secret-token"]["data"]["token"])) == 43


def test_with_a_secret_of_ones_own_every_rendering_is_the_same(render):
    values = CLOSED["a Secret for the token"] | {"config": {"http": {"watch_config": False}}}

    assert render(values) == render(values)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Yields the answers of an API server, by path, and the flags that send Helm to it."""
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path))
    groups = [
        {"name": name, "versions": [{"groupVersion": f"{name}/v1", "version": "v1"}]}
        for name in KINDS
        if name
    ]
    answers = {
        "/version": {"major": "1", "minor": "34", "gitVersion": "v1.34.0"},
        "/api": {"kind": "APIVersions", "versions": ["v1"]},
        "/apis": {"kind": "APIGroupList", "groups": groups},
    }
    for name, kinds in KINDS.items():
        answers[f"/apis/{name}/v1" if name else "/api/v1"] = {
            "kind": "APIResourceList",
            "groupVersion": f"{name}/v1".lstrip("/"),
            "resources": [{"name": f"{k.lower()}s", "kind": k, "namespaced": True} for k in kinds],
        }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers.get(self.path.partition("?")[0])
            self.send_response(200 if answer else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer or {}).encode())

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        config = {
            "clusters": [{"name": "mock", "cluster": {"server": address}}],
            "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
            "current-context": "mock",
        }
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        (tmp_path / "kubeconfig").chmod(0o600)
        yield answers, ["--kubeconfig", tmp_path / "kubeconfig"]
        server.shutdown()


def test_an_upgrade_keeps_the_token_and_only_a_new_one_replaces_unwatching_pods(render, cluster):
    answers, flags = cluster
    flags += ["--dry-run=server", "--disable-openapi-validation"]
    values = {"config": {"http": {"watch_config": False}}}
    installed, elsewhere = render(values, *flags), render(values, *flags)
    answers["/api/v1/namespaces/usage/secrets/stats-panstream-token"] = installed["Secret-token"]

    assert render(values, *flags, "--is-upgrade") == installed
    assert elsewhere["Secret-token"] != installed["Secret-token"]
    assert elsewhere["Deployment"] != installed["Deployment"]


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ({}, "kubectl -n usage get secret stats-panstream-token -o"),
        (CLOSED["a Secret for the token"], "get secret mine -o"),
        (CLOSED["a token in secret.existing"], "the one that config.http names"),
        (CLOSED["tls"], "numbers.html https://localhost:9464/"),
        ({"access": {"open": True}}, "every pod that can reach the Service can read"),
    ],
)
def test_the_notes_say_how_to_see_the_numbers(helm, cluster, values, advice):
    flags = ["--namespace", "usage", "--dry-run=client", "--output", "json", *cluster[1]]

    assert advice in json.loads(helm(values, "install", "stats", *flags))["info"]["notes"]
