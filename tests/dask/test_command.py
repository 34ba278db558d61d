import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import trustme

from levada.errors import JobError, LevadaError
from levada_dask import cluster as connecting
from levada_dask.security import security_of
from levada_dask.serving import serve
from tests.dask.cluster import Cluster
from tests.workflow.support import eventually, mapping, put, run


@pytest.fixture
def job():
    return mapping("job.yaml", put("in.csv", "id\n1\n").name, "out.csv")


def test_the_command_is_light_to_import():
    code = "import sys, levada_dask.command, levada_dask.executor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"distributed", "pyarrow", "levada_toolkit"} & set(loaded)


@pytest.mark.parametrize(
    ("scheduler", "host", "message"),
    [
        (None, "host.invalid", "not a loopback address"),
        ("tcp://host.invalid:8786", None, "not a loopback address"),
        ("tls://127.0.0.1:8786", None, "needs certificates"),
        ("127.0.0.1", None, "not a scheduler's address"),
    ],
)
def test_what_is_refused(monkeypatch, scheduler, host, message):
    monkeypatch.delattr("levada_dask.serving._serve")  # So that a broken guard opens nothing.
    with pytest.raises(JobError, match=message):
        serve(scheduler, host, None, None, None)


def test_half_a_tls_setup_is_refused():
    with pytest.raises(JobError, match="both"):
        security_of("ca.pem")
    with pytest.raises(JobError, match="cannot load"):
        security_of("ca.pem", "cert.pem")


def test_a_cluster_with_tls(tmp_path, monkeypatch, job):
    monkeypatch.setattr(connecting, "CONNECT_SECONDS", 2)
    monkeypatch.setattr(connecting, "WAIT_FOR_A_WORKER_SECONDS", 0)
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    for name, signer in {"member.pem": authority, "stranger.pem": trustme.CA()}.items():
        signer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(name)
    monkeypatch.setenv("LEVADA_TLS_CA_FILE", "ca.pem")
    with Cluster(tmp_path, "--tls-ca-file", "ca.pem", "--tls-cert", "member.pem") as cluster:
        monkeypatch.setenv("LEVADA_TLS_CERT", "stranger.pem")
        with pytest.raises(LevadaError, match="cannot connect"):
            run(job, worker=cluster.address)
        monkeypatch.setenv("LEVADA_TLS_CERT", "member.pem")
        monkeypatch.setattr(connecting, "CONNECT_SECONDS", 30)
        with pytest.raises(LevadaError, match="has no workers"):
            run(job, worker=cluster.address)
        worker = cluster.join("home")
        report = run(job, worker=cluster.address)
    assert (report.written, report.worker[:6]) == (1, "tls://")
    assert report.worker == worker


def test_dasks_own_scheduler_and_workers_will_do(job):
    with ExitStack() as stack:

        def start(program, *arguments, without_levada):
            hidden = ["levada", "levada_dask", "levada_engine"] if without_levada else []
            code = (
                f"import sys; sys.modules.update(dict.fromkeys({hidden}));"
                f"from distributed.cli.dask_{program} import main; main()"
            )
            quiet = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
            command = [sys.executable, "-c", code, *arguments, *quiet]
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)

        start("scheduler", "--port=0", "--scheduler-file=at.json", without_levada=True)
        written = Path("at.json")
        eventually(lambda: written.exists() and written.read_text().endswith("}"))
        address = json.loads(written.read_text())["address"]
        start("worker", address, "--no-nanny", without_levada=True)
        connecting.connect(address).wait_for_workers(1, 60)
        with pytest.raises(JobError, match="Levada is not installed"):
            run(job, worker=address)
        start("worker", address, "--no-nanny", without_levada=False)
        connecting.connect(address).wait_for_workers(2, 60)
        assert run(job, worker=address).written == 1
