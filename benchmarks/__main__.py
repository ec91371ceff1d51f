import sys
from importlib import import_module
from pkgutil import iter_modules

import benchmarks
from benchmarks.harness import duration, measure

HEAD = "| Workload | Peer | Peer's time | estimo | Ratio | Target |\n|---|---|---|---|---|---|"


def main(words):
    print(HEAD)
    all_agree, rows = True, []
    modules = (
        import_module(f"benchmarks.{module.name}")
        for module in iter_modules(benchmarks.__path__)
        if module.name != "__main__"
    )
    for workload in (workload for module in modules for workload in getattr(module, "WORKLOADS", ())):
        if all(word in workload.name for word in words):
            ours, theirs, agree = measure(workload)
            ratio = f"{float(f'{theirs / ours:.3g}'):,g}x" if agree else "RESULTS DIFFER"
            target = (
                f"{workload.target:,.5g}x" + " (missed)" * (theirs / ours < workload.target) if workload.target else ""
            )
            cells = workload.name, workload.peer, duration(theirs), duration(ours), ratio, target
            rows.append((theirs / ours, f"| {' | '.join(cells)} |"))
            print(rows[-1][1], flush=True)
            all_agree &= agree
    if slow := [row for ratio, row in sorted(rows) if ratio < 2]:
        print("\nUnder 2x, from the worst:\n", HEAD, *slow, sep="\n")
    return not all_agree


sys.exit(main(sys.argv[1:]))
