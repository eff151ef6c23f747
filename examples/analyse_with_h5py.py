"""Analyses a result with h5py alone, following docs/reference/result-file.md.

python examples/analyse_with_h5py.py RESULT.h5
"""

import sys

import h5py


def main(path: str) -> None:
    with h5py.File(path, "r") as result:
        if result.attrs["format_version"] > 2:
            sys.exit(f"{path} is in a format later than 2")
        metrics = result["metrics"]
        print(f"{result.attrs['status']} at round {metrics['round'][-1]}")
        for name, values in metrics.items():
            print(f"  {name} = {values[-1]:.6g}: {values.attrs['description']}")

        stationarity = metrics["stationarity"][:]
        reached = metrics["round"][:][stationarity <= stationarity[0] / 100]
        if len(reached):
            print(f"stationarity fell a hundredfold by round {reached[0]}")

        # The edges list both directions and the diagonal.
        edges = result["network/edges"][:]
        print(f"{edges.max() + 1} agents, {(edges[:, 0] < edges[:, 1]).sum()} links")

        # Iterates are (rounds, agents, coordinates), and indexing reads only that round.
        if len(result["iterates/round"]):
            last = (result["iterates/x"][-1], result["iterates/y"][-1])
            distances = sum(((part - part.mean(axis=0)) ** 2).sum(axis=1) for part in last)
            print(f"consensus error from the iterates = {distances.mean():.6g}")
            print(f"agent {distances.argmax()} is farthest from the centroid")


if __name__ == "__main__":
    main(sys.argv[1])
