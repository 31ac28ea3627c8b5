"""Runners on real clusters: the same answers, a limit on every wait, and nothing left behind."""

import datetime
import ipaddress
import os
import signal
import socket
import threading
import time
import traceback
from functools import partial
from itertools import chain

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import yaml
from distributed import Client

from samplegd.engine import cluster_checks
from samplegd.engine.cluster import choose_cluster, open_cluster
from samplegd.engine.on_cluster import ClusterRunner
from samplegd.engine.progress import watching
from samplegd.engine.runner import LocalRunner
from samplegd.errors import InputError, RunError
from servers import dask_processes, wait_until

LOCAL = {"module": "dask.distributed", "class": "LocalCluster"}


@pytest.fixture
def described(tmp_path):
    def describe(keys):
        (tmp_path / "cluster.yaml").write_text(keys if isinstance(keys, str) else yaml.safe_dump(keys))
        return choose_cluster(str(tmp_path / "cluster.yaml"))

    return describe


@pytest.fixture
def runner(shared_cluster):
    with open_cluster(choose_cluster(scheduler=shared_cluster.address)) as runner:
        yield runner


def gather(runner, fn, items):
    """Lambdas travel by value, and workers cannot import this module."""
    return runner.fetch(runner.fold(lambda item: [fn(item)], items, lambda parts: list(chain(*parts)), "test"))


def tasks_on(address):
    with Client(address, set_as_default=False) as client:
        on_workers = client.run(lambda dask_worker: len(dask_worker.data))
        return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) + sum(on_workers.values())


def listening(processes):
    sockets = chain.from_iterable(process.net_connections("tcp") for process in processes)
    return {entry.laddr for entry in sockets if entry.status == psutil.CONN_LISTEN}


@pytest.mark.parametrize("count", [0, 1, 9, 70])
def test_fold_keeps_the_order_and_reports_progress(runner, count):
    for each in (runner, LocalRunner()):
        seen = []
        with watching(seen.append):
            assert gather(each, lambda x: x * x, range(count)) == [x * x for x in range(count)]
        wait_until(lambda: not count or seen[-1].done == count)  # noqa: B023
        assert [step.done for step in seen] == sorted(step.done for step in seen)


def test_items_are_values_futures_or_delayed(runner):
    held = runner.hold(lambda x: x + 1, [1, 2])
    blocks = da.arange(4, chunks=2).sum(keepdims=True).to_delayed()
    values = [(len, "not a task"), {"a": [1]}, None]
    assert gather(runner, lambda x: x, [*held, dask.delayed(abs)(-7), *blocks, *values]) == [2, 3, 7, 6, *values]
    assert runner.fetch(runner.submit(pow, *held)) == 8


@pytest.mark.parametrize(("tasks", "size"), [(2, 10), (2, 10**6), (12, 10**6), (2, 4 * 10**6), (12, 4 * 10**6)])
def test_every_worker_gets_work_whatever_the_functions_size(runner, tasks, size):
    table = np.ones(size // 2)
    results = gather(runner, lambda _: (time.sleep(0.03), os.getpid(), table.sum())[1:], range(tasks))
    assert len({pid for pid, _ in results}) == 2
    assert {total for _, total in results} == {size // 2}


def test_runs_leave_a_shared_cluster_running_and_empty(shared_cluster):
    with dask.config.set({"scheduler-address": shared_cluster.address}):
        spec = choose_cluster()
    kept = []
    for _ in range(30):
        with open_cluster(spec) as runner, watching(kept.append):
            kept.append(runner.hold(abs, range(5)))
            assert gather(runner, abs, kept[-1]) == list(range(5))
    assert wait_until(lambda: tasks_on(shared_cluster.address) == 0)


def test_an_interrupt_cancels_our_tasks_on_a_users_client(shared_cluster):
    with Client(shared_cluster.address) as client:
        runner = ClusterRunner(client)
        theirs = client.submit(abs, -1)
        ours = runner.fold(time.sleep, [0.1] * 500, len, "slow")
        threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGALRM]).start()
        previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            runner.fetch(ours)
        signal.signal(signal.SIGALRM, previous)
        assert ours.cancelled()
        assert theirs.result() == 1


def test_the_default_cluster_is_private_quiet_and_gone_afterwards(capfd):
    def refuse(_):
        raise InputError("the column is wrong")

    me = psutil.Process()
    before, sockets = set(me.children()), listening([me])
    with open_cluster(choose_cluster()) as runner:
        workers = [psutil.Process(pid) for pid in runner.client.run(os.getpid).values()]
        assert len(workers) == runner.workers == dask.system.CPU_COUNT
        assert {address.ip for address in listening([me, *workers]) - sockets} == {"127.0.0.1"}
        with pytest.raises(InputError, match=r"^the column is wrong$"):
            gather(runner, refuse, range(4))
    assert not set(workers) & (set(me.children()) - before)
    assert listening([me]) == sockets
    assert capfd.readouterr().err == ""


def test_an_adaptive_cluster_starts_from_nothing_and_a_fatal_task_is_reported(described):
    keys = {
        **LOCAL,
        "kwargs": {"n_workers": 0, "memory_limit": "1GB", "dashboard_address": None},
        "adapt": {"maximum": 1, "interval": "100ms", "wait_count": 100},
        "config": {"distributed.scheduler.allowed-failures": 0},
    }
    sockets = listening([psutil.Process()])
    with open_cluster(described(keys)) as runner:
        assert (runner.workers, runner.task_memory) == (1, 10**9)
        assert {address.ip for address in listening([psutil.Process()]) - sockets} == {"127.0.0.1"}
        with pytest.raises(RunError, match="died"):
            gather(runner, os._exit, [1])


def test_scale_and_wait_for_workers(described):
    keys = {**LOCAL, "kwargs": {"n_workers": 0, "processes": False}, "scale": "3", "wait_for_workers": 3}
    with open_cluster(described(keys)) as runner:
        assert gather(runner, abs, [-1]) == [1]
        assert runner.workers == 3


def test_each_loss_ends_in_a_message(described, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster_checks, "WATCH_SECONDS", 0.1)
    with dask_processes(tmp_path, workers=0) as processes:
        hasty = described({"address": processes.address, "timeout": 1})
        patient = described({"scheduler_file": str(processes.scheduler_file)})
        with pytest.raises(RunError, match="has no workers after 1 s"), open_cluster(hasty):
            pass

        first, second = processes.add_worker(), processes.add_worker()
        with open_cluster(described({"address": processes.address, "wait_for_workers": 2})) as runner:
            threading.Timer(0.2, first.kill).start()
            assert gather(runner, lambda x: time.sleep(0.03) or x, range(30)) == list(range(30))

        with pytest.raises(RunError, match="stopped answering"), open_cluster(hasty) as runner:
            processes.scheduler.send_signal(signal.SIGSTOP)
            gather(runner, abs, [1])
        processes.scheduler.send_signal(signal.SIGCONT)

        with pytest.raises(RunError, match=r"All workers .* were lost"), open_cluster(hasty) as runner:
            second.kill()
            second.wait()
            runner.fetch(runner.submit(abs, 1))

        processes.add_worker()
        with pytest.raises(RunError, match=r"scheduler was lost|stopped answering"), open_cluster(patient) as runner:
            threading.Timer(0.2, processes.scheduler.kill).start()
            gather(runner, time.sleep, [30])


def test_a_client_that_fails_to_connect_is_closed_at_once():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        spec = choose_cluster(scheduler=f"tls://127.0.0.1:{reserved.getsockname()[1]}")
        with pytest.raises(InputError, match="TLS") as failure, open_cluster(spec):
            pass
    frames = (frame for frame, _ in traceback.walk_tb(failure.value.__cause__.__traceback__))
    clients = [frame.f_locals["self"] for frame in frames if isinstance(frame.f_locals.get("self"), Client)]
    assert {client.status for client in clients} == {"closed"}


def test_no_scheduler_and_no_scheduler_file(described, tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        spec = described({"address": address, "timeout": "300ms"})
        with pytest.raises(RunError, match=f"No Dask scheduler answered at {address}"), open_cluster(spec):
            pass
    spec = described({"scheduler_file": str(tmp_path / "absent.json"), "timeout": 0.1})
    with pytest.raises(RunError, match=r"absent\.json did not appear"), open_cluster(spec):
        pass


def test_workers_must_match_and_see_the_data(shared_cluster, monkeypatch):
    spec = choose_cluster(scheduler=shared_cluster.address)
    with pytest.raises(RunError, match=r"worker tcp.* cannot see /absent"), open_cluster(spec, paths=["/absent"]):
        pass
    monkeypatch.setattr(cluster_checks, "__version__", "99")
    with pytest.raises(RunError, match=r"worker tcp.* has samplegd .* Install version 99"), open_cluster(spec):
        pass


def certificate(folder):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False
    )
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return str(folder / "cert.pem"), str(folder / "key.pem")


def test_tls(described, tmp_path):
    cert, key = certificate(tmp_path)
    security = {"tls_ca_file": cert, "tls_client_cert": cert, "tls_client_key": key}
    arguments = ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key]
    with dask_processes(tmp_path, workers=1, arguments=arguments, protocol="tls") as processes:
        with open_cluster(described({"address": processes.address, "security": security})) as runner:
            assert processes.address.startswith("tls://")
            assert gather(runner, abs, [-1]) == [1]
        with pytest.raises(InputError, match="TLS"), open_cluster(choose_cluster(scheduler=processes.address)):
            pass

    for role in ("scheduler", "worker"):
        security |= {f"tls_{role}_cert": cert, f"tls_{role}_key": key}
    with open_cluster(described({**LOCAL, "kwargs": {"n_workers": 1}, "security": security})) as runner:
        assert runner.client.scheduler.address.startswith("tls://")
        assert gather(runner, abs, [-1]) == [1]


def test_counts_may_be_quoted_and_times_and_ids_stay_text(described):
    lines = "module: distributed\nClass: LocalCluster\nadapt: {maximum: '4'}\n"
    spec = described(lines + "kwargs:\n  n_workers: '2'\n  walltime: 12:00:00\n  account: 0123\n  queue: '7'")
    assert spec.kwargs == {"n_workers": 2, "walltime": "12:00:00", "account": "0123", "queue": "7"}
    assert spec.adapt == {"maximum": 4}


def test_the_example_file_is_valid():
    spec = choose_cluster(os.path.join(os.path.dirname(__file__), "..", "..", "cluster.yaml"))
    assert (spec.manager.__name__, spec.kwargs["n_workers"]) == ("LocalCluster", 2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("", "key: value"),
        ("a: [", "line 1 is not valid YAML"),
        ("address: a:1\naddress: b:1", "line 2: the key 'address' is given twice"),
        ({"adress": "a:1"}, "Did you mean 'address'"),
        ({"address": "nowhere"}, "must look like tcp://host:8786"),
        ({"address": "a:1", "scale": 2}, "scale can only go with module"),
        ({"address": "a:1", "timeout": "soon"}, "timeout must be a time"),
        ({"address": "a:1", "security": {"tls_ca_file": "absent.pem"}}, "there is no file absent.pem"),
        ({"address": "a:1", "security": {"tls_ca_file": __file__}}, "needs at least"),
        ({"address": "a:1", "security": {"tls_ca_file": __file__, "tls_client_cert": __file__}}, "do not work"),
        ({"address": "a:1", "security": {"ca_file": "a"}}, "Did you mean 'tls_ca_file'"),
        ({"address": "a:1", "config": {1: 2}}, "keys under config must be names"),
        ({"module": "dask.distributed"}, "module and class go together"),
        ({**LOCAL, "address": "a:1"}, "exactly one of"),
        ({**LOCAL, "version": 2}, "version must be 1"),
        ({**LOCAL, "kwargs": [1]}, "kwargs must be a mapping"),
        ({**LOCAL, "scale": 0}, "scale must be a whole number above 0"),
        ({**LOCAL, "scale": 1, "adapt": True}, "not both"),
        ({**LOCAL, "module": "absent_module"}, "cannot import the module 'absent_module'"),
        ({**LOCAL, "class": "LocalClutser"}, "Did you mean 'LocalCluster'"),
    ],
)
def test_a_bad_file_is_named(described, keys, message):
    with pytest.raises(InputError, match=message) as caught:
        described(keys)
    assert "cluster.yaml" in str(caught.value)


@pytest.mark.parametrize("kwargs", [{"n_workers": "two"}, {"memory_limit": "lots"}, {"n_workers": 1, "n_wokers": 2}])
def test_bad_arguments_for_the_class_are_named(described, kwargs, capfd):
    start = partial(open_cluster, described({**LOCAL, "kwargs": kwargs}))
    with pytest.raises(InputError, match=r"Cannot start LocalCluster with .*cluster\.yaml"), start():
        pass
    assert "Traceback" not in capfd.readouterr().err
