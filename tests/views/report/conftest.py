import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright
from support import unavailable
from support.mpi_writer import MS, RECEIVE, SEND, Job

from thapi_py.analysis.call_tree import CallTree
from thapi_py.analysis.report import gather
from thapi_py.base.filters import Filters
from thapi_py.store import endings, samples
from thapi_py.store.manifest import Manifest
from thapi_py.store.sources import discover
from thapi_py.views.report.page import render


@pytest.fixture(scope="module")
def tab():
    """A page of Chromium, and its requests and errors. Tests share it, as a new one is slow to start."""
    paths = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (path := next(paths, None)):
        unavailable("no Chromium; run scripts/setup --dev")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        page, heard = browser.new_page(offline=True), []
        page.on("request", lambda request: heard.append(request.url))
        page.on("console", lambda message: message.type == "error" and heard.append(message.text))
        page.on("pageerror", lambda error: heard.append(error))
        yield page, heard


@pytest.fixture
def visit(tab):
    """Opens a file, which must ask for nothing else and cause no error."""
    page, heard = tab
    heard.clear()
    opened = []

    def open_(file, width=1280):
        page.set_viewport_size({"width": width, "height": 720})
        page.emulate_media(color_scheme="light")
        page.mouse.move(0, 0)
        page.goto(file.as_uri())
        opened.append(file.as_uri())
        return page

    yield open_
    assert heard == opened


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """The folder of ``write_job``, and its report with a flame graph added."""
    folder = write_job(tmp_path_factory.mktemp("job"))
    tree = CallTree()
    tree.add(["main", "solve"], 3 * MS)
    tree.add(["main", "read_input"], MS)
    return folder, replace(gather(discover([folder]), Filters()), call_tree=tree)


@pytest.fixture(scope="session")
def job_page(job, tmp_path_factory):
    file = tmp_path_factory.mktemp("page") / "job.html"
    file.write_text(render(job[1]), encoding="utf-8")
    return file


def write_job(folder):
    """Four ranks on two hosts, each with a GPU, take ten steps of 400 ms, from 10 ms on. Then they crash.

    In a step a device copies for 1 ms, computes for 100 ms, and is idle for 299 ms. Meanwhile rank 0 makes
    four different calls of 50 ms, ranks 1 and 2 make one of 200 ms, and rank 3 makes none. The first three
    then wait 60 ms for rank 3.
    """
    job = Job(["node0", "node0", "node1", "node1"])
    for rank in range(4):
        for number, name in ((11, "cuMemcpy(M2D)"), (12, "stencil")):
            job.event(rank, 2, "lttng_ust_thapi:name", name_id=number, text=name)
        if rank < 3:
            job.event(rank, 2, "lttng_ust_thapi:device", device=0xA0 + rank, text="Acme GPU")
    for step in range(10):
        began = (10 + 400 * step) * MS
        for rank in range(4):
            _step(job, rank, step, began)
        job.allreduce([began + late * MS for late in (330, 330, 330, 390)])
    job.save(folder)
    for host, watts in (("node0", 200.0), ("node1", 300.0)):
        with (folder / host / "thapi_samples.tsv").open("wb") as file:
            writer = samples.Writer(file, host, 0)
            for tick in range(41):
                gpu = {"pwr": watts, "gtemp": 50 + tick / 3, "actmem": 1_234_567_890.0 * (1 + tick // 20)}
                writer.add(10**15 + tick * 100 * MS, {"host": {"hostcpu": 150.0}, "nvidia0": gpu})
    problems = endings.of_program("./app", -11, ())
    hosts = ["node0", "node1"]
    Manifest(
        command=["./app"], hosts=hosts, ranks=4, exit_status=139, problems=problems, elapsed=4010 * MS
    ).save(folder)
    return folder


def _step(job, rank, step, began):
    def call(function, start, end, result=0, **command):
        job.event(rank, start, f"lttng_ust_cuda:{function}_entry")
        if command:
            number, runs = 2 * step + command["kind"], command.pop("runs")
            where = {"backend": 3, "device": 0xA0 + rank, "subdevice": 0, "queue": 1}
            job.event(rank, start, "lttng_ust_thapi:command", command_id=number, **where, **command)
            timing = {"outcome": 0, "start": 10**15 + start, "duration": runs}
            job.event(rank, start, "lttng_ust_thapi_profiling:timing", command_id=number, **timing)
        job.event(rank, end, f"lttng_ust_cuda:{function}_exit", cuResult=result)

    copy = {"kind": 2, "name_id": 11, "bytes": 10 ** (4 + step % 2), "source": 1, "destination": 3}
    kernel = {"kind": 1, "name_id": 12, "bytes": 0, "source": 0, "destination": 0}
    call("cuMemcpy", began, began + MS, runs=MS, **copy)
    call("cuLaunchKernel", began + MS, began + MS + 10_000, runs=100 * MS, **kernel)
    job.blocking(rank, SEND, (rank + 1) % 4, began + 2 * MS, began + 2 * MS + 1000, size=1000 * (rank + 1))
    job.blocking(
        rank, RECEIVE, (rank - 1) % 4, began + 3 * MS, began + 3 * MS + 1000, size=1000 * (rank or 4)
    )
    several = ["cuFuncSetAttribute", "cuStreamCreate", "cuEventCreate", "cuCtxSetLimit"]
    functions = [several, ["cuCtxSetLimit"], ["cuCtxSetLimit"], []][rank]
    for place, function in enumerate(functions):
        lasts = 200 * MS // len(functions)
        call(function, began + 110 * MS + place * lasts, began + 110 * MS + (place + 1) * lasts)
