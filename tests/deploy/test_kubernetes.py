"""Apply the manifests to a real API server. The cluster has no node, so pods are admitted but never run."""

import copy
import json
import secrets

import pytest
import yaml

from demur.serve.server import SHUTDOWN_REJECTION_SECONDS
from demur.serve.settings import Settings
from support.external_programs import check_output, find_free_ports, run_program, start_program
from support.server_process import ServerProcess, wait_until
from support.shared_data import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.integration]

STARTUP_TIMEOUT_SECONDS = 180


@pytest.fixture(name="run_kubectl", scope="module")
def start_control_plane(tmp_path_factory):
    """Start etcd and an API server, and yield a function that runs kubectl against them."""
    directory, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex()
    etcd_client_port, etcd_peer_port, api_port = find_free_ports(3)
    (directory / "tokens.csv").write_text(f"{token},test,1,system:masters\n")
    check_output("openssl", "genrsa", "-out", directory / "accounts.key", 2048)
    cluster = {"server": f"https://127.0.0.1:{api_port}", "certificate-authority": f"{directory}/apiserver.crt"}
    kubeconfig = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "demur"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    (directory / "config").write_text(yaml.safe_dump(kubeconfig))
    etcd_options = [
        f"--data-dir={directory}/etcd",
        f"--listen-client-urls=http://127.0.0.1:{etcd_client_port}",
        f"--advertise-client-urls=http://127.0.0.1:{etcd_client_port}",
        f"--listen-peer-urls=http://127.0.0.1:{etcd_peer_port}",
        f"--initial-advertise-peer-urls=http://127.0.0.1:{etcd_peer_port}",
        f"--initial-cluster=default=http://127.0.0.1:{etcd_peer_port}",
    ]
    api_options = [
        f"--etcd-servers=http://127.0.0.1:{etcd_client_port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={api_port}",
        f"--cert-dir={directory}",
        f"--token-auth-file={directory}/tokens.csv",
        "--authorization-mode=RBAC",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--service-account-issuer=test",
        f"--service-account-key-file={directory}/accounts.key",
        f"--service-account-signing-key-file={directory}/accounts.key",
        # No controller manager runs to create each namespace's default service account.
        "--disable-admission-plugins=ServiceAccount",
    ]

    def run_kubectl(*args, **options):
        flags = [f"--kubeconfig={directory}/config", f"--cache-dir={directory}/cache", "--warnings-as-errors"]
        return run_program("kubectl", *flags, *args, **options)

    def is_ready():
        assert_etcd_running()
        assert_api_running()
        return run_kubectl("get", "--raw=/readyz").returncode == 0

    with (
        start_program("etcd", *etcd_options, log_path=directory / "etcd.log") as assert_etcd_running,
        start_program("kube-apiserver", *api_options, log_path=directory / "apiserver.log") as assert_api_running,
    ):
        wait_until(is_ready, STARTUP_TIMEOUT_SECONDS)
        yield run_kubectl


@pytest.fixture(name="overlay", scope="module", params=["base", "gpu"])
def get_overlay_name(request):
    return request.param


@pytest.fixture(name="resources", scope="module")
def apply_overlay(run_kubectl, overlay):
    """The resources as stored by the API server, keyed by (kind, name)."""
    overlay_directory = ROOT / "deploy/kubernetes" / overlay
    result = run_kubectl("apply", "--validate=strict", "--output=json", "--kustomize", overlay_directory)
    assert result.returncode == 0, result.stderr
    return {(item["kind"], item["metadata"]["name"]): item for item in json.loads(result.stdout)["items"]}


@pytest.fixture(name="pod_template")
def copy_pod_template(resources):
    return copy.deepcopy(resources["Deployment", "demur"]["spec"]["template"])


def create_pod(run_kubectl, pod_template):
    # Pod Security is enforced on pods only: a Deployment that violates it is still stored.
    metadata = pod_template["metadata"] | {"name": "demur"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_template["spec"]}
    return run_kubectl("create", "--dry-run=server", "--filename=-", input=json.dumps(pod))


def test_pod_is_admitted_at_restricted_level(run_kubectl, pod_template):
    result = create_pod(run_kubectl, pod_template)
    assert result.returncode == 0, result.stderr
    assert pod_template["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    assert pod_template["spec"]["enableServiceLinks"] is False


def test_pod_with_default_capabilities_is_rejected(run_kubectl, pod_template):
    del pod_template["spec"]["containers"][0]["securityContext"]["capabilities"]
    assert 'is forbidden: violates PodSecurity "restricted' in create_pod(run_kubectl, pod_template).stderr


def test_services_disruption_budget_and_autoscaler_select_deployment_pods(resources, pod_template):
    labels = pod_template["metadata"]["labels"]
    (port,) = pod_template["spec"]["containers"][0]["ports"]
    for name in ("demur", "demur-replicas"):
        assert resources["Service", name]["spec"]["selector"] == labels
        assert resources["Service", name]["spec"]["ports"][0]["targetPort"] == port["name"]
    assert resources["PodDisruptionBudget", "demur"]["spec"]["selector"] == {"matchLabels": labels}
    scale_target = resources["HorizontalPodAutoscaler", "demur"]["spec"]["scaleTargetRef"]
    assert resources[scale_target["kind"], scale_target["name"]]["spec"]["template"] == pod_template


def test_prometheus_discovers_pods_through_headless_service(resources, pod_template):
    (job,) = yaml.safe_load((ROOT / "deploy/prometheus/kubernetes.yml").read_text())["scrape_configs"]
    (discovery_config,) = job["dns_sd_configs"]
    name, namespace, *_ = discovery_config["names"][0].split(".")
    service = resources["Service", name]
    assert (service["metadata"]["namespace"], service["spec"]["clusterIP"]) == (namespace, "None")
    assert discovery_config["port"] == pod_template["spec"]["containers"][0]["ports"][0]["containerPort"]


def test_server_accepts_pod_settings_and_passes_probes(pod_template):
    (container,) = pod_template["spec"]["containers"]
    variables = {variable["name"]: variable.get("value") for variable in container["env"]}
    assert variables.keys() <= {f"DEMUR_{name.upper()}" for name in Settings.model_fields}
    shutdown_delay, request_timeout = int(variables["DEMUR_SHUTDOWN_DELAY"]), Settings.model_fields["timeout"].default
    max_shutdown_seconds = shutdown_delay + SHUTDOWN_REJECTION_SECONDS + request_timeout
    assert pod_template["spec"]["terminationGracePeriodSeconds"] > max_shutdown_seconds
    with ServerProcess(*container["args"][1:], env={"DEMUR_API_KEY": "not sent by probes"}) as server:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert server.client.get(container[probe]["httpGet"]["path"]).status_code == 200


def test_only_gpu_overlay_requests_gpu(overlay, pod_template):
    (container,) = pod_template["spec"]["containers"]
    is_gpu_overlay = overlay == "gpu"
    assert (container["resources"]["limits"].get("nvidia.com/gpu") == "1") == is_gpu_overlay
    assert container["image"].endswith("-cuda") == is_gpu_overlay
    assert ({"name": "DEMUR_DEVICE", "value": "cuda"} in container["env"]) == is_gpu_overlay
