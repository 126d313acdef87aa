"""Fit seeded awkward problems. The status is 1 for a false "converged", or exit 3 at the default lambda."""

import argparse
import secrets
import statistics
import sys
from collections import Counter

from benchmarks.awkward.problems import problem_of
from benchmarks.awkward.trial import FAULTS, trial_of
from flinkml_opt.threads import single_threaded_blas


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.awkward", description=__doc__)
    parser.add_argument("--problems", type=int, default=2000, metavar="N", help="default: 2000")
    parser.add_argument(
        "--first_seed", type=int, default=secrets.randbelow(10**9), help="default: a fresh one"
    )
    args = parser.parse_args()
    print(f"{args.problems} problems from seed {args.first_seed}", flush=True)
    trials = []
    with single_threaded_blas():
        for problem in map(problem_of, range(args.first_seed, args.first_seed + args.problems)):
            trials.append(trial := trial_of(problem))
            if trial.verdict not in ("right", "separable"):
                print(f"{trial.verdict}: {problem}\n    {trial.note}", flush=True)
    verdicts = Counter(trial.verdict for trial in trials)
    print(", ".join(f"{verdict}: {count}" for verdict, count in verdicts.most_common()))
    if passes := [trial.passes for trial in trials if trial.passes]:
        print(f"passes: median {statistics.median(passes):g}, most {max(passes)}")
    return int(any(verdicts[fault] for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
