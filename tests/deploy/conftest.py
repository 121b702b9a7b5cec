import pytest
import yaml

from tests.support.deploy import CHART, DEPLOY, succeed

EXAMPLE = DEPLOY / "helm/values-example.yaml"


@pytest.fixture
def helm(tmp_path):
    def helm(values, *command, run=succeed):
        (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
        return run("helm", *command, CHART, "-f", EXAMPLE, "-f", tmp_path / "values.yaml")

    return helm


@pytest.fixture
def render(helm):
    def render(values, *flags):
        text = helm(values, "template", "stats", "--namespace", "usage", *flags)
        items = filter(None, yaml.safe_load_all(text))
        suffix = lambda item: item["metadata"]["name"].removeprefix("stats-panstream")  # noqa: E731
        return {item["kind"] + suffix(item): item for item in items}

    return render
