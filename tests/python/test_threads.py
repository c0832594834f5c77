import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import faiss_aps
from support import D, mixture, run_python


@contextmanager
def signal_soon(handler, ready=lambda: True):
    """Send this process a SIGINT from another thread, which can run only if the GIL is free."""
    over = threading.Event()

    def send():
        while not over.wait(0.1):
            if ready():
                os.kill(os.getpid(), signal.SIGINT)
                return

    before = signal.signal(signal.SIGINT, handler)
    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # A late one must not stop pytest.
        over.set()
        sender.join()
        signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="module")
def many(queries):
    """So many that an exact search for them takes several seconds."""
    return np.tile(queries, (200, 1))


def test_ctrl_c_stops_a_search(index, many, truth, queries):
    soon = signal_soon(signal.default_int_handler, lambda: index.statistics().queries > 0)
    with soon, pytest.raises(KeyboardInterrupt):
        index.search(many, 10, recall_target=1)
    assert 0 < index.statistics().queries < len(many)
    assert (index.search(queries[:9], 10, recall_target=1)[1] == truth[:9]).all()


@pytest.mark.parametrize("description", ["IVF2048,APS", "IVF2048,Flat", "IVF16,PQ32,APS"])
def test_ctrl_c_stops_training(description):
    index = faiss_aps.index_factory(128, description)
    x = np.random.default_rng(7).random((80_000, 128), np.float32)
    with signal_soon(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        index.train(x)
    assert not index.is_trained
    # With centroids left over, this would train the codes alone, or nothing.
    with pytest.raises(RuntimeError, match=r"coarse quantizer|at least"):
        index.train(x[:2])


def test_a_handler_that_uses_the_index_gets_an_error_and_no_deadlock(index, many):
    def handler(*_):
        index.remove_ids(range(index.ntotal))

    soon = signal_soon(handler, lambda: index.statistics().queries > 0)
    with soon, pytest.raises(RuntimeError, match="signal handler"):
        index.search(many, 10, recall_target=1)
    assert index.ntotal == 10_000


@pytest.mark.parametrize("description", ["IVF16,APS", "IDMap,Flat", "Maintain,IVF,APS"])
def test_threads_search_while_others_write(base, description):
    index = faiss_aps.index_factory(D, description)
    steady = np.arange(2000)
    index.train(base[steady])
    index.add_with_ids(base[steady], steady)
    if description.startswith("Maintain"):
        index.background = True
    done = threading.Event()

    def search():
        rounds = 0
        while not done.is_set() or rounds == 0:
            assert (index.search(base[:16], 1, sel=range(2000))[1].ravel() == steady[:16]).all()
            rounds += 1

    def write(first):
        ids = first + np.arange(400)
        for step in range(10):
            index.add_with_ids(mixture(len(ids), seed=first + step), ids)
            if hasattr(index, "learning"):
                index.learning = step % 2 == 0
            faiss_aps.serialize_index(index)
            assert index.remove_ids(ids) == len(ids)

    with ThreadPoolExecutor(4) as pool:
        searchers = [pool.submit(search) for _ in range(2)]
        try:
            list(pool.map(write, [10_000, 20_000]))
        finally:
            done.set()
        for searcher in searchers:
            searcher.result()
    assert index.ntotal == len(steady)


def test_reset_waits_for_a_search_that_has_begun(index, queries, truth):
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(index.search, np.tile(queries, (3, 1)), 10, recall_target=1)
        while index.statistics().queries == 0 and not search.done():
            time.sleep(0.001)
        index.reset()
        assert (search.result()[1][-len(truth) :] == truth).all()


def test_exit_while_a_daemon_thread_searches():
    printed = run_python("""
        import threading, time, numpy, faiss_aps
        x = numpy.random.default_rng(0).random((2000, 8))
        index = faiss_aps.index_factory(8, "Maintain,IVF,APS")
        index.add(x)
        index.background = True
        def search():
            while True:
                index.search(x[:10], 5)
        threading.Thread(target=search, daemon=True).start()
        time.sleep(0.1)
        print("done")
    """)
    assert printed == "done\n"


@pytest.mark.parametrize("ending", ["del index", "os.fork() or os._exit(0)", "kept.append(index)"])
def test_background_work_that_wants_the_gil_is_not_waited_for_with_it(ending):
    printed = run_python(f"""
        import os, sys, time, warnings, numpy, faiss, faiss_aps
        warnings.simplefilter("ignore", DeprecationWarning)
        sys.setswitchinterval(100)
        x = numpy.random.default_rng(0).random((3000, 32))
        kept = []
        for step in range(3):
            index = faiss_aps.index_factory(32, "Maintain,IVF,APS")
            index.add(x[:300])
            index.background = True
            index.add(x / 100)
            until = time.monotonic() + 0.2 * step
            while time.monotonic() < until:  # with the GIL held
                pass
            {ending}
        print("done")
    """)
    assert printed == "done\n"


def test_a_thread_forks_while_a_write_holds_up_background_work():
    printed = run_python("""
        import os, threading, time, warnings, numpy, faiss_aps
        warnings.simplefilter("ignore", DeprecationWarning)
        index = faiss_aps.index_factory(64, "Maintain,IVF256,APS")
        index.background = True
        def keep_forking():
            while index.ntotal == 0:
                time.sleep(0.05)
                os.waitpid(os.fork() or os._exit(0), 0)
        forker = threading.Thread(target=keep_forking)
        forker.start()
        index.add(numpy.random.default_rng(0).random((100_000, 64), numpy.float32))
        forker.join()
        print("done")
    """)
    assert printed == "done\n"


def test_a_forked_child_can_search():
    printed = run_python("""
        import os, warnings, numpy, faiss_aps
        warnings.simplefilter("ignore", DeprecationWarning)
        faiss_aps.omp_set_num_threads(2)
        x = numpy.random.default_rng(0).random((2000, 8))
        index = faiss_aps.index_factory(8, "Maintain,IVF,APS")
        index.add(x)
        index.search(x, 1)
        if os.fork() == 0:
            found = index.search(x, 1, recall_target=1)[1]
            print((found.ravel() == range(2000)).all(), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert printed == "True\n"


def test_workers_of_a_preloading_server_search_load_and_write(tmp_path):
    printed = run_python(f"""
        import multiprocessing, threading, warnings, numpy, faiss_aps
        warnings.simplefilter("ignore", DeprecationWarning)
        faiss_aps.omp_set_num_threads(2)
        x = numpy.random.default_rng(0).random((2000, 8))
        path = {str(tmp_path / "index")!r}
        def work():
            index.recall_target = 1
            index.add(x[:5] + 9)
            for each in index, faiss_aps.read_index(path):
                assert (each.search(x, 1, recall_target=1)[1].ravel() == range(2000)).all()
        def keep(call):
            while busy:
                call()
        for description in "IVF16,APS", "Maintain,IVF,APS":
            index = faiss_aps.index_factory(8, description)
            index.train(x)
            index.add(x)
            faiss_aps.write_index(index, path)
            index = faiss_aps.read_index(path)
            busy = True
            calls = [lambda: index.search(x, 5), lambda: index.add(x[:1] + 5)]
            threads = [threading.Thread(target=keep, args=[call]) for call in calls]
            for thread in threads:
                thread.start()
            for _ in range(5):
                worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
                worker.start()
                worker.join(30)
                print(worker.exitcode, end="", flush=True)
            busy = False
            for thread in threads:
                thread.join()
    """)
    assert printed == "0" * 10
