"""The peers' results as tables, and the targets that they are held to."""

from bench.measure import duration, number
from bench.peers.measurements import BARE_LOOP, DOWNLOAD, JSON, OFFICIAL, OURS, PEERS, PROTOBUF, READ_CLASSES
from bench.queries import LIST_TARGETS


def find(results, **wanted):
    return next((record for record in results if wanted.items() <= record.items()), None)


def write(report, results):
    sizes = sorted({record["size"] for record in results})
    queries(report, results, sizes)
    syncs(report, results)
    events(report, results, sizes)
    targets(report, results, sizes)


def queries(report, results, sizes):
    for what, title, kinds in (
        ("read", "Select, and read the ready addresses", READ_CLASSES),
        ("query", "Queries", LIST_TARGETS),
        ("busy query", "Queries during 1,000 updates a second", LIST_TARGETS),
    ):
        peers = [peer for peer in PEERS if find(results, what=what, peer=peer)]
        for size in sizes:
            rows = []
            for kind in kinds:
                found = [find(results, what=what, size=size, kind=kind, peer=peer) for peer in peers]
                rows.append([kind, *(f"{duration(each['p50'])} / {duration(each['p99'])}" for each in found)])
            report.table(f"{title}, {size:,} pods: p50 / p99", ["class", *peers], rows)


def syncs(report, results):
    rows = [
        [
            f"{each['size']:,} {each['data']}",
            each["peer"],
            duration(each["cpu"] / each["size"]),
            duration(each["wall"]),
            *(f"{number(each[name] / each['size'] / 1000)} KB" for name in ("memory", "peak")),
            duration(each["stall"]) if "stall" in each else "",
        ]
        for each in results
        if each["what"] == "sync"
    ]
    header = ["objects", "peer", "CPU each", "time", "memory each", "peak each", "longest stall"]
    report.table("Sync from a real server", header, rows)
    pages = [each for each in results if each["what"] == "pages"]
    rows = [
        [f"{ours['size']:,} {ours['data']}", duration(ours["wall"]), duration(floor["wall"])]
        for ours, floor in zip(pages[::2], pages[1::2], strict=True)
    ]
    report.table("Sync time, beside only downloading the pages", ["objects", OURS, DOWNLOAD], rows)


def events(report, results, sizes):
    peers = [peer for peer in PEERS if any(find(results, what=what, peer=peer) for what in ("burst", "trickle"))]
    rows = []
    for what, size in [(what, size) for what in ("burst", "trickle") for size in sizes]:
        cells = []
        for peer in peers:
            found = [find(results, what=what, size=size, peer=peer, kind=kind) for kind in ("status", "labels")]
            cells.append(" / ".join(number(each["rate"]) for each in found if each))
        if any(cells):
            rows.append([f"{what}, {size:,} pods", *cells])
    report.table("Watch events per CPU second: status only / relabelling", ["", *peers], rows)


def targets(report, results, sizes):
    largest, middle, rows = sizes[-1], sizes[len(sizes) // 2], []

    def compare(title, figure, peers, *, at_least=None, at_most=None, **where):
        theirs = [each[figure] for peer in peers if (each := find(results, peer=peer, **where))]
        if not theirs:
            report.missed.append(f"{title}: unchecked")
            return
        ours = find(results, peer=OURS, **where)[figure]
        ratio = min(theirs) / ours if figure == "p50" else ours / min(theirs)
        rows.append([title, report.check(title, ratio, at_least=at_least, at_most=at_most)])

    both = PROTOBUF, JSON
    for kind in LIST_TARGETS:
        title = f"{kind} query at {largest:,} pods, times faster than client-go's lister"
        compare(title, "p50", both, at_least=10, what="query", size=largest, kind=kind)
    for size in dict.fromkeys((middle, largest)):
        sync = {"what": "sync", "data": "pods", "size": size}
        compare(f"Sync CPU at {size:,} pods, against client-go on protobuf", "cpu", [PROTOBUF], at_most=1, **sync)
        compare(f"Sync CPU at {size:,} pods, against client-go on JSON", "cpu", [JSON], at_most=1 / 3, **sync)
        compare(f"Memory at {size:,} pods, against client-go", "memory", both, at_most=0.25, **sync)
    title = f"Sync time at {largest:,} pods, against only downloading the pages"
    compare(title, "wall", [DOWNLOAD], at_most=1.1, what="pages", data="pods", size=largest)
    compare("Memory on varied pods, against client-go", "memory", both, at_most=0.5, what="sync", data="varied")
    for what, size, factors in (
        ("burst", largest, {JSON: 2, OFFICIAL: 10}),
        ("trickle", middle, {BARE_LOOP: 1 / 1.1, PROTOBUF: 1}),
    ):
        for kind in ("status", "labels"):
            for peer, factor in factors.items():
                title = f"Events per CPU second ({what}, {kind}), against {peer}"
                compare(title, "rate", [peer], at_least=factor, what=what, size=size, kind=kind)
    report.table("Against the targets", ["", "measured (target)"], rows)
