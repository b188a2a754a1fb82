"""``python -m benchmarks [NAME ...]`` runs benchmarks, and rewrites the manual's speed table."""

import json
import sys
from dataclasses import asdict
from importlib import import_module

from benchmarks.harness import DEVICE, ROOT, describe_hardware

SUFFIX = "" if DEVICE == "cpu" else "-gpu"  # a GPU's results never replace the CPU's
RESULTS_DIRECTORY = ROOT / "benchmarks" / f"results{SUFFIX}"
TABLE_PATH = ROOT / "book" / "reference" / f"speed-table{SUFFIX}.txt"


def list_benchmarks() -> list[str]:
    sources = sorted((ROOT / "benchmarks").glob("[a-z]*.py"))
    return [path.stem for path in sources if "\ndef run_benchmark(" in path.read_text("utf-8")]


def format_table() -> str:
    runs = [
        json.loads(path.read_text("utf-8")) for path in sorted(RESULTS_DIRECTORY.glob("*.json"))
    ]
    rows = [row for run in runs for row in run["rows"]]
    lines = ["| Job | Beside | Ours | Peer | Ratio | Target |", "|---|---|--:|--:|--:|--:|"]
    for row in rows:
        exact_ratio = row["peer_seconds"] / row["seconds"]
        digits = 1 if exact_ratio >= 1 else 2
        ratio = int(10**digits * exact_ratio) / 10**digits  # never rounded up to a target
        target = f"{row['target']:g}×" + ("" if ratio >= row["target"] else ", missed")
        rounded = (float(f"{row[key]:.3g}") for key in ("seconds", "peer_seconds"))
        times = " | ".join(f"{seconds:,g}&nbsp;s" for seconds in rounded)
        lines.append(
            f"| {row['job']} | {row['peer']} | {times} | **{ratio:.{digits}f}×** | {target} |"
        )
    lines += ["", f"Measured on {'; '.join(sorted({run['machine'] for run in runs}))}.", ""]
    lines += [f"- **{row['job']}**, {row['peer']}. {row['note']}" for row in rows if row["note"]]
    return "\n".join(lines) + "\n"


def main() -> None:
    available = list_benchmarks()
    selected = sys.argv[1:] or available
    if unknown := set(selected) - set(available):
        sys.exit(f"Unknown benchmark {', '.join(unknown)}. Available: {', '.join(available)}.")
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    for name in selected:
        print(f"Running {name}", flush=True)
        rows = [asdict(row) for row in import_module(f"benchmarks.{name}").run_benchmark()]
        record = json.dumps(
            {"machine": describe_hardware(), "rows": rows}, indent=1, ensure_ascii=False
        )
        (RESULTS_DIRECTORY / f"{name}.json").write_text(record + "\n", encoding="utf-8")
    TABLE_PATH.write_text(format_table(), encoding="utf-8")
    print(format_table())


if __name__ == "__main__":
    main()
