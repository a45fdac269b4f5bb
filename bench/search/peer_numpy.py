"""What similar does, in NumPy. Says on standard error how long the search alone took.

Usage: peer_numpy.py QUERIES.npy VECTORS.npy QUERIES_AT_ONCE
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

TOP = 10


def main(query_path: str, path: str, at_once: str) -> None:
    queries, vectors, step = np.load(query_path), np.load(path), int(at_once)
    lines = Path(f"{path}.ids.jsonl").read_bytes().splitlines()

    start = time.perf_counter()
    for matrix in queries, vectors:
        matrix /= np.sqrt(np.einsum("ij,ij->i", matrix, matrix))[:, None]
    found = []
    for first in range(0, len(queries), step):
        for cosines in queries[first : first + step] @ vectors.T:
            best = np.argpartition(cosines, -TOP)[-TOP:]
            best = best[np.argsort(-cosines[best])]
            found.append((best, cosines[best]))
    print(time.perf_counter() - start, file=sys.stderr)

    for query, (rows, similarities) in enumerate(found):
        for row, similarity in zip(rows, similarities.tolist(), strict=True):
            name = json.loads(lines[row])["id"]
            print(json.dumps({"query": query, "id": name, "similarity": similarity}))


if __name__ == "__main__":
    main(*sys.argv[1:])
