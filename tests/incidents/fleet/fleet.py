"""Writes a made-up month of an online retailer's coding-agent traffic."""
import argparse
import json
from pathlib import Path

import incidents
import tasks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outdir", type=Path)
    parser.add_argument("seed", type=int)
    parser.add_argument("mode", nargs="?", choices=["ordinary"])
    args = parser.parse_args()
    runs = tasks.month(args.seed)
    labels = [] if args.mode else incidents.inject(runs, args.seed)
    events = sorted((event for run in runs for event in run.events), key=lambda event: event["time"])
    args.outdir.mkdir(parents=True, exist_ok=True)
    with open(args.outdir / "events.jsonl", "w", encoding="utf-8") as out:
        out.writelines(json.dumps(event) + "\n" for event in events)
    (args.outdir / "incidents.json").write_text(json.dumps(labels, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
