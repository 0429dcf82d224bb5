"""Forks, as gunicorn --preload, Celery and multiprocessing make them. Each program runs in a process of its own."""

import asyncio
import subprocess
import sys
import textwrap

import pytest

from tests.support.objects import secret
from tests.support.real import ADMIN
from tests.support.ticker import Ticker

PRELUDE = """
import asyncio, gc, json, os, signal, sys, threading, time, urllib.request
import labelcache
from labelcache import StaleError, SyncError, blocking
from prometheus_client import REGISTRY, generate_latest

kubeconfig, url, token, ns = sys.argv[1:]

def create(name):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    body = json.dumps({"metadata": {"name": name}}).encode()
    request = urllib.request.Request(f"{url}/api/v1/namespaces/{ns}/secrets", body, headers)
    return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))

def in_child(work):
    '''The child leaves by unwinding the stack and finalizing the interpreter, which is the most that one can do.'''
    sys.stdout.flush()
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0
    else:
        signal.alarm(60)
        work()
        gc.collect()
        sys.exit()

def total(name):
    return sum(each.value for family in REGISTRY.collect() for each in family.samples if each.name == name)
"""


@pytest.fixture
def run(real, relay, ns, tmp_path):
    async def run(program, url=None):
        arguments = [real.kubeconfig(tmp_path / "config", url=url or relay.secure_url), relay.url, ADMIN, ns]
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(program)]
        done = await asyncio.to_thread(
            subprocess.run, [*command, *arguments], capture_output=True, text=True, timeout=200
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


@pytest.mark.parametrize(
    "first_use",
    [
        "secrets.get('after')",
        "len(view) == 2",
        "next(events).object.name == 'after'",
        "cache.healthy",
        "cache.informer('secrets', namespace=ns).get('after')",
        "secrets.wait_for(lambda found: len(found) == 2)",
        "secrets.wait_for_write(written) is None",
    ],
)
async def test_a_child_resumes_without_a_list(api, real, ns, run, first_use):
    await api.create(secret("before", ns))
    program = f"""
        with blocking.Cache(kubeconfig=kubeconfig) as cache, cache.informer("secrets", namespace=ns) as secrets:
            secrets.add_index("name", lambda each: each.name)
            with secrets.view() as view, secrets.events(initial=False) as events:
                def child():
                    written = create("after")
                    assert {first_use}
                    assert secrets.count(fields={{"name": "after"}}) == 1
                    secrets.wait_for_write(create("later"))
                    print(len(secrets), len(view), total("labelcache_relists_total"))
                    in_child(lambda: print(bool(create("last") and secrets.get("last"))))

                in_child(child)
                secrets.wait_for_write(create("parent"))
                print(len(view), total("labelcache_relists_total"), total("labelcache_errors_total"))
    """
    assert await run(program, real.url) == ["3 3 1", "True", "5 1 0"]


async def test_a_child_that_never_uses_the_cache_starts_nothing(relay, run):
    program = """
        with blocking.Cache(kubeconfig=kubeconfig) as cache, cache.informer("secrets", namespace=ns) as secrets:
            with secrets.view(), secrets.events():
                def child():
                    generate_latest(), repr(cache), repr(secrets)
                    threading.Thread.start = lambda _: print("a thread was started")

                in_child(child)
                secrets.wait_for_write(create("parent"))
                print(total("labelcache_errors_total"))
    """
    assert await run(program) == ["0"]
    assert [len(relay.requests(kind)) for kind in ("watch", "probe")] in ([1, 0], [1, 1])


async def test_a_child_that_first_reads_long_after_the_fork_is_not_stale(run):
    program = """
        with blocking.Cache(kubeconfig=kubeconfig, max_staleness=3) as cache:
            secrets = cache.informer("secrets", namespace=ns)

            def child():
                create("after")
                time.sleep(3.1)
                answers = []
                threads = [threading.Thread(target=lambda: answers.append(len(secrets))) for _ in range(4)]
                [each.start() for each in threads], [each.join() for each in threads]
                print(answers)

            in_child(child)
    """
    assert await run(program) == ["[1, 1, 1, 1]"]


async def test_a_signal_handler_may_read_while_the_child_catches_up(run):
    program = """
        with blocking.Cache(kubeconfig=kubeconfig) as cache:
            secrets = cache.informer("secrets", namespace=ns)

            def child():
                healths = []
                signal.signal(signal.SIGUSR1, lambda *_: healths.append(cache.healthy))
                timer = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGUSR1])
                timer.start()
                create("after"), print(len(secrets)), timer.join(), time.sleep(0.01), print(healths)

            in_child(child)
    """
    assert await run(program) == ["1", "[True]"]


async def test_forks_in_the_middle_of_updates(api, ns, run):
    program = """
        import multiprocessing
        with blocking.Cache(kubeconfig=kubeconfig) as cache:
            secrets = cache.informer("secrets", namespace=ns)
            secrets.add_index("tick", lambda each: time.sleep(0.05) or each.labels["tick"])  # with the lock held
            view = secrets.view(sums={"tick": "metadata.labels.tick"})
            secrets.wait_for(bool)

            def work(at_least):
                for _ in range(1000):
                    before = secrets.list()
                    tick = before[0]["metadata"]["labels"]["tick"]
                    answers = secrets.list(fields={"tick": tick}), secrets.list(f"tick={tick}"), view.sum("tick")
                    if secrets.list() == before:
                        return answers == (before, before, int(tick)) and int(tick) >= at_least

            with multiprocessing.get_context("fork").Pool(4, maxtasksperchild=1) as pool:
                print(set(pool.map(work, [int(view.sum("tick"))] * 12, chunksize=1)))
            print(total("labelcache_errors_total"))
    """
    async with Ticker(api, ns, interval=0.07, padding=500):
        assert await run(program) == ["{True}", "0"]


async def test_the_parent_can_load_its_configuration_again_after_a_child_has_exited(real, run):
    program = """
        import base64, pathlib
        config = json.loads(pathlib.Path(kubeconfig).read_text())
        cluster = config["clusters"][0]["cluster"]
        authority = pathlib.Path(cluster.pop("certificate-authority")).read_bytes()
        cluster["certificate-authority-data"] = base64.b64encode(authority).decode()
        pathlib.Path(kubeconfig).write_text(json.dumps(config))
        with blocking.Cache(kubeconfig=kubeconfig):
            in_child(lambda: None)
        with blocking.Cache(kubeconfig=kubeconfig) as cache:  # it loads as a renewal does
            print(len(cache.informer("secrets", namespace=ns)))
    """
    assert await run(program, real.url) == ["0"]


async def test_a_cache_that_is_opened_only_after_the_fork_just_works(run):
    program = """
        cache, later = blocking.Cache(kubeconfig=kubeconfig), labelcache.Cache(kubeconfig=kubeconfig)

        async def use():
            async with later:
                print(len(await later.informer("secrets", namespace=ns)))

        in_child(lambda: (print(len(cache.informer("secrets", namespace=ns))), cache.close(), asyncio.run(use())))
    """
    assert await run(program) == ["0", "0"]


async def test_an_async_cache_in_a_child_raises_and_names_the_fork(real, run):
    program = """
        async def main():
            async with labelcache.Cache(kubeconfig=kubeconfig) as cache:
                secrets = await cache.informer("secrets", namespace=ns)
                view, events = secrets.view(), await secrets.events().__aenter__()
                written = create("a")

                async def child():
                    uses = [secrets.list, view.list, events.take, lambda: anext(events), lambda: secrets.wait_for(bool)]
                    uses += [lambda: secrets.wait_for_write(written), lambda: cache.informer("secrets", namespace=ns)]
                    for use in [*uses, cache.wait_for_health, lambda: cache.resolve("pods")]:
                        try:
                            await use()
                        except (StaleError, SyncError) as error:
                            print("fork" in str(error))
                    print(not cache.healthy)
                    await secrets.close(), await cache.close()

                if not (pid := os.fork()):
                    asyncio.run(child())
                    sys.stdout.flush()
                    os._exit(0)
                os.waitpid(pid, 0)
                await secrets.wait_for_write(create("b"))
                print(len(secrets) == 2 and not total("labelcache_errors_total"))

        asyncio.run(main())
    """
    assert await run(program, real.url) == ["True"] * 11
