"""Lays a job's steps, or a workflow's tasks, out from left to right."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

WIDTH, HEIGHT, GAP_X, GAP_Y = 176, 58, 92, 24
_WORST_FIRST = ("running", "interrupted", "failed", "pending", "skipped", "succeeded")


class Node(NamedTuple):
    name: str
    caption: str
    state: str = ""


class Edge(NamedTuple):
    source: str
    target: str
    rows: int | None = None
    label: str = ""


class Graph(NamedTuple):
    width: int
    height: int
    nodes: list[tuple[Node, int, int]]
    edges: list[tuple[Edge, str, int, int]]  # With its SVG path and the place of its label.


def edge_from(link: str, target: str, names: Mapping[str, Any]) -> Edge:
    """`link` is a step, or `step.part` for one of its tables or its rejects."""
    step, _, part = (link, "", "") if link in names else link.partition(".")
    return Edge(step, target, label=part)


def of_steps(steps: Sequence[dict[str, Any]]) -> Graph:
    """The graph of a run's report, with the records that went along each edge."""
    named = {step["name"]: step for step in steps}
    nodes = [Node(s["name"], f"{s['component']} {s['kind']}", s["outcome"] or "") for s in steps]
    edges = []
    for step in steps:
        for link in step["sources"]:
            edge = edge_from(link, step["name"], named)
            rows = named[edge.source]["rejected" if edge.label == "rejects" else "passed"]
            if edge.label not in ("", "rejects"):  # One that streams is counted only on arrival.
                arrived = step["passed"] + step["rejected"] + step["filtered"]
                rows = arrived if step["kind"] == "writer" else None
                rows = named[edge.source]["tables"].get(edge.label, rows)
            edges.append(edge._replace(rows=rows))
    return laid_out(nodes, edges)


def worst_of(slices: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return min(slices, key=lambda entry: _WORST_FIRST.index(entry["status"]))


def of_tasks(entries: Sequence[dict[str, Any]]) -> Graph:
    """The graph of a workflow's run. An edge has the records that its first task wrote."""
    tasks = defaultdict(list)
    for entry in entries:
        tasks[entry["name"]].append(entry)
    written = {name: sum(entry["written"] for entry in slices) for name, slices in tasks.items()}
    nodes, edges = [], list[Edge]()
    for name, slices in tasks.items():
        status = worst_of(slices)["status"]
        nodes.append(Node(name, f"{len(slices):,} slices" if slices[1:] else "task", status))
        edges += [Edge(earlier, name, written.get(earlier, 0)) for earlier in slices[0]["after"]]
    return laid_out(nodes, edges)


def laid_out(nodes: Sequence[Node], edges: Sequence[Edge]) -> Graph:
    column = dict.fromkeys((node.name for node in nodes), 0)
    edges = [edge for edge in edges if edge.source in column]
    for _ in nodes:  # Bounded, as a job that is not valid may have a cycle.
        behind = [edge for edge in edges if column[edge.target] <= column[edge.source]]
        if not behind:
            break
        for edge in behind:
            column[edge.target] = min(column[edge.source] + 1, len(nodes))
    # An edge takes a place in each column that it passes, so that it runs through no box.
    routes = [
        [e.source, *((i, c) for c in range(column[e.source] + 1, column[e.target])), e.target]
        for i, e in enumerate(edges)
    ]
    before, columns = defaultdict(list), defaultdict[int, list[Any]](list)
    for name, number in column.items():
        columns[number].append(name)
    for route in routes:
        for earlier, later in itertools.pairwise(route):
            before[later].append(earlier)
            if isinstance(later, tuple):
                columns[later[1]].append(later)
    rows, step_y = max(map(len, columns.values()), default=0), HEIGHT + GAP_Y
    places: dict[Any, tuple[int, int]] = {}

    def pull(key: Any) -> float:
        heights = [places[earlier][1] for earlier in before[key] if earlier in places]
        return sum(heights) / max(len(heights), 1)

    for number, keys in sorted(columns.items()):
        for row, key in enumerate(sorted(keys, key=pull)):
            places[key] = (
                number * (WIDTH + GAP_X),
                row * step_y + (rows - len(keys)) * step_y // 2,
            )
    return Graph(
        max((x + WIDTH for x, _ in places.values()), default=0),
        max(rows * step_y - GAP_Y, 0),
        [(node, *places[node.name]) for node in nodes],
        [
            (edge, *_line([places[key] for key in route]))
            for edge, route in zip(edges, routes, strict=True)
        ],
    )


def _line(boxes: list[tuple[int, int]]) -> tuple[str, int, int]:
    points = [(x, y + HEIGHT // 2) for x, y in boxes]
    path = f"M{points[0][0] + WIDTH} {points[0][1]}"
    for (_, from_y), (x, y) in itertools.pairwise(points):
        path += f"H{x - GAP_X}C{x - GAP_X // 2} {from_y} {x - GAP_X // 2} {y} {x} {y}"
    return path, points[1][0] - GAP_X // 2, (points[0][1] + points[1][1]) // 2
