"""Find the near-duplicates among 5,000 vectors, with psycopg and NumPy.

DATABASE_URL=postgresql://... python examples/near_duplicates.py
"""

import os

import numpy as np
import psycopg

from pgvec_py.psycopg import copy_vectors, create_index, neighbors


def main() -> None:
    # Stand-ins for image embeddings. The last three are earlier ones, slightly changed.
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(5000, 64)).astype(np.float32)
    vectors[-3:] = vectors[[7, 1200, 3456]] + rng.normal(scale=0.05, size=(3, 64))

    with psycopg.connect(os.environ["DATABASE_URL"]) as conn:
        conn.execute("CREATE TABLE example_photos (id bigint PRIMARY KEY, embedding real[])")
        copy_vectors(conn, "example_photos", "embedding", vectors, {"id": range(len(vectors))})
        index = create_index(conn, "example_photos", "embedding")

        for photo, twin, distance, _ in neighbors(conn, index, k=None, max_distance=0.01, unique_pairs=True):
            print(f"{photo} and {twin}: cosine distance {distance:.4f}")
        conn.rollback()  # the example leaves nothing behind


if __name__ == "__main__":
    main()
