#!/usr/bin/env python3
"""Turns the benchmark's JSON into Markdown tables, and optionally draws the README's chart."""

import argparse
import html
import json
from collections import defaultdict

PROGRAMS = ("server", "pipeline")
CHARTED = [
    "preallocated",
    "berth",
    "berth, pooled staging",
    "cudaMallocAsync",
    "cudaMallocAsync, a pool a stream",
    "RMM",
    "PyTorch",
]


def read(path):
    """Returns the run's context, and results[group][workload][subject]."""
    with open(path, encoding="utf-8") as file:
        run = json.load(file)
    results = defaultdict(lambda: defaultdict(dict))
    for entry in run["benchmarks"]:
        if entry.get("aggregate_name", "median") == "median":
            group, workload, subject = entry["name"].split("/")[:3]
            entry["time"] = entry.get("call", entry["real_time"])
            results[group][workload][subject] = entry
    return run["context"], results


def duration(nanoseconds):
    for unit, scale in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if nanoseconds >= 0.9995 * scale:
            return f"{nanoseconds / scale:.3g} {unit}"
    return f"{nanoseconds:.0f} ns"


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 20 else f"{ratio:.1f}×" if ratio >= 2 else f"{ratio:.2f}×"


def best_peer(subjects):
    peers = [name for name in subjects if not name.startswith("berth") and not name.endswith("alone")]
    return min(peers, key=lambda name: subjects[name]["time"], default=None)


def cell(subjects, name):
    entry = subjects.get(name)
    if entry is None:
        return ""
    text = duration(entry["time"])
    if entry.get("p99.9"):
        text += f" ({duration(entry['p99.9'])})"
    if entry.get("reserved"):
        text += f", {entry['reserved']:.3f}"
    if entry.get("first pass"):
        text += f", first pass {duration(entry['first pass'])}"
    peer = best_peer(subjects)
    if name.startswith("berth") and peer:
        text += f" **{times(subjects[peer]['time'] / entry['time'])}**"
    return text


def table(rows):
    rows = [rows[0], ["---"] + ["--:"] * (len(rows[0]) - 1)] + [row for row in rows[1:] if any(row[1:])]
    return "\n".join("| " + " | ".join(row) + " |" for row in rows) + "\n"


def program_table(workload, subjects):
    rows = [[workload, "A second", "p99", "p99.9", "Bystander", "Device MiB", "Pinned MiB"]]
    for name, entry in subjects.items():
        waits = [duration(entry[key]) for key in ("p99", "p99.9", "bystander")]
        memory = [f"{entry[key]:,.0f}" if entry.get(key) else "" for key in ("device MiB", "pinned MiB")]
        rows.append([name, f"{entry['per second']:,.0f}", *waits, *memory])
    return table(rows)


def tables(group, workloads):
    if group in PROGRAMS:
        return [program_table(*each) for each in workloads.items()]
    if group == "suspending":
        ((workload, subjects),) = workloads.items()
        figures = {name: value for name, value in subjects["berth"].items() if name.endswith((", ms", "returned"))}
        return [table([[workload, ""]] + [[name, f"{value:,.1f}"] for name, value in figures.items()])]
    if group == "bandwidth":
        ((workload, subjects),) = workloads.items()
        names = ["berth", "berth, huge_pages", "cudaMallocHost"]
        return [table([[""] + names, [workload] + [f"{subjects['interleaved'][name]:.1f}" for name in names]])]
    names = sorted(
        dict.fromkeys(name for each in workloads.values() for name in each),
        key=lambda name: not name.startswith("berth"),
    )
    if len(names) <= 2:
        return [
            table([[""] + names] + [[key] + [cell(each, name) for name in names] for key, each in workloads.items()])
        ]
    keys = sorted(workloads) if group.startswith("trace") else list(workloads)
    return [
        table([[""] + part] + [[name] + [cell(workloads[key], name) for key in part] for name in names])
        for part in (keys[start : start + 5] for start in range(0, len(keys), 5))
    ]


def chart(context, server):
    """The server's throughput on each allocator, beside long kernels."""
    parts, y = [], 52
    for workload in [each for each in server if each.endswith("long kernels")]:
        subjects = {name: server[workload][name] for name in CHARTED if name in server[workload]}
        most = max(each["per second"] for each in subjects.values())
        parts.append(f"<text x='12' y='{y + 18}' font-weight='bold'>{html.escape(workload)}</text>")
        y += 26
        for name, entry in subjects.items():
            width = 300 * entry["per second"] / most
            colour = "#1f6fb4" if name.startswith("berth") else "#b5bcc4"
            note = f"{entry['per second']:,.0f}; {entry['device MiB']:,.0f} + {entry['pinned MiB']:,.0f} MiB"
            parts.append(f"<text x='242' y='{y + 12}' text-anchor='end'>{html.escape(name)}</text>")
            parts.append(f"<rect x='250' y='{y}' width='{width:.0f}' height='15' fill='{colour}'/>")
            parts.append(f"<text x='{256 + width:.0f}' y='{y + 12}'>{note}</text>")
            y += 17
    head = [
        f"<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{y + 12}' font-family='sans-serif' font-size='13'>",
        f"<rect width='760' height='{y + 12}' fill='#fff'/>",
        "<text x='12' y='24' font-size='15' font-weight='bold'>A whole server, beside kernels of 50 ms</text>",
        f"<text x='12' y='44' fill='#555'>{html.escape(context['gpu'])}; requests a second, then peak device + pinned memory</text>",
    ]
    return "\n".join(head + parts) + "\n</svg>\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", help="the file that --benchmark_out wrote")
    parser.add_argument("--chart", metavar="SVG", help="where to draw the chart")
    arguments = parser.parse_args()
    context, results = read(arguments.results)
    for group, workloads in results.items():
        print(f"### {group}\n")
        print("\n".join(tables(group, workloads)))
    if arguments.chart:
        with open(arguments.chart, "w", encoding="utf-8") as file:
            file.write(chart(context, results["server"]))


if __name__ == "__main__":
    main()
