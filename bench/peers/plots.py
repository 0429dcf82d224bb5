"""Draws query time against cluster size, and CPU and memory by peer."""

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from bench.measure import duration, number
from bench.peers.measurements import JSON, OFFICIAL, OURS, PEERS, PROTOBUF
from bench.peers.tables import find

COLOURS = dict(zip(PEERS, ["#d55e00", "#0072b2", "#56b4e9", "#009e73", "#8a8a00", "#cc79a7", "#666666"], strict=True))


def draw(results, folder):
    sizes = sorted({record["size"] for record in results})
    query_time(results, sizes).savefig(folder / "query-time.png", dpi=110)
    cpu_and_memory(results, sizes[-1]).savefig(folder / "cpu-and-memory.png", dpi=110)


def query_time(results, sizes):
    figure = Figure((10, 4.2), layout="constrained")
    titles = {
        "point": "point: app=X",
        "conjunction": "conjunction: 3 labels",
        "broad": "broad: 60% of all pods",
    }
    for axes, (kind, title) in zip(figure.subplots(1, 3, sharey=True), titles.items(), strict=True):
        for peer in PEERS:
            found = [find(results, what="query", peer=peer, kind=kind, size=size) for size in sizes]
            if peer != JSON and all(found):  # a lister is the same whatever the wire format
                style = {"color": COLOURS[peer], "linewidth": 3 if peer == OURS else 1.3, "markersize": 4}
                axes.loglog(sizes, [each["p50"] for each in found], "o-", label=peer.partition(",")[0], **style)
        axes.set(title=title, xlabel="pods", xticks=sizes, xticklabels=[f"{size:,}" for size in sizes], xmargin=0.12)
        axes.autoscale_view()
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda seconds, _: duration(seconds)))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("median query time (log scale)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    return figure


def cpu_and_memory(results, size):
    figure = Figure((10, 2.8), layout="constrained")
    records = [
        find(results, what="sync", data="pods", size=size, peer=peer)
        for peer in (OURS, PROTOBUF, JSON, "dicts", OFFICIAL)
    ]
    records = [each for each in records if each]
    panels = (("cpu", 1e6, "Sync CPU a pod (µs)"), ("memory", 1e-3, "Memory a pod (KB)"))
    for axes, (name, scale, title) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        peers, values = [each["peer"] for each in records], [each[name] / size * scale for each in records]
        bars = axes.barh(peers, values, color=[COLOURS[peer] for peer in peers])
        axes.bar_label(bars, map(number, values), padding=3)
        axes.set(title=f"{title}, {size:,} pods", xticks=[], xlim=(0, max(values) * 1.15))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.axes[0].invert_yaxis()
    return figure
